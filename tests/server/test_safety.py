"""Each guard, tried on files and servers that the test itself sets up."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import olapkit
from olapkit.api.deadline import deadline
from olapkit.cli import main
from olapkit.server import Server, Settings, work
from olapkit.server.settings import MAX_BODY_BYTES

TOKEN = "0123456789abcdef"
ENDLESS = "SELECT sum(hash(range)) FROM range(10000000000000)"


def refusal(response):
    return response.status_code, response.json()["code"]


@pytest.fixture
def no_binding(monkeypatch):
    """Even if the guard failed, nothing would listen."""
    monkeypatch.delenv("OLAPKIT_TOKEN", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would bind"))


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--host", "0.0.0.0"], "token-needed"),
        (["--host", "::"], "token-needed"),
        (["--host", ""], "token-needed"),
        (["--host", "0"], "token-needed"),
        (["--host", "192.0.2.1"], "token-needed"),
        (["--host", "localhost.example"], "token-needed"),
        (["--allow-host", "olap.example"], "token-needed"),
        (["--host", "0.0.0.0", "--token", ""], "weak-token"),
        (["--host", "0.0.0.0", "--token", "secret"], "weak-token"),
        (["--token", TOKEN, "--allow-host", "https://olap.example"], "bad-value"),
        (["--timeout", "nan"], "bad-value"),
        (["--max-rows", "0"], "bad-value"),
    ],
)
def test_unsafe_settings_are_refused_before_binding(shop, shop_folder, no_binding, options, code):
    done = CliRunner().invoke(main, ["serve", str(shop_folder / "shop.duckdb"), *options])
    assert (done.exit_code, f"error[{code}]" in done.stderr) == (1, True)


def test_loopback_is_the_default_and_a_token_allows_more(no_binding):
    assert Settings().host == "127.0.0.1"
    assert Settings(host="::1").token is None
    assert TOKEN not in repr(Settings(host="0.0.0.0", token=TOKEN))


def test_a_port_in_use_is_explained(client, shop):
    with pytest.raises(olapkit.OlapError, match="another --port"):
        Server(shop, Settings(port=client.base_url.port))


@pytest.mark.parametrize("path", ["", "api/cubes", "openapi.json", "static/view.js"])
def test_every_path_checks_the_host(client, path):
    for host in ("localhost:1", "LOCALHOST", "[::1]:80", "127.0.0.1"):
        assert client.get(path, headers={"Host": host}).status_code == 200
    for host in ("a.example", "127.0.0.1.example", "localhost@a.example", "192.0.2.1", ""):
        assert refusal(client.get(path, headers={"Host": host})) == (403, "foreign-host")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://a.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_other_sites_pages_are_refused(client, headers):
    for method in ("GET", "POST", "OPTIONS"):
        response = client.request(method, "api/query?cube=sales", headers=headers)
        assert refusal(response) == (403, "foreign-origin")
        assert "access-control-allow-origin" not in response.headers


def test_a_link_from_another_site_opens_the_page_under_its_policy(client):
    page = client.get("", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert page.status_code == 200
    assert page.headers["content-security-policy"].startswith("default-src 'self';")


def test_a_token_guards_every_path(shop, serve):
    client = serve(shop, token=TOKEN, allowed_hosts=("Olap.example",))
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    for path in ("", "api/cubes", "openapi.json", "static/view.js"):
        assert client.get(path, headers=bearer).status_code == 200
        assert client.get(path, auth=("anyone", TOKEN)).status_code == 200
        for wrong in (b"", b"Bearer", b"Bearer " + TOKEN[1:].encode(), b"Basic a", b"Basic \xe9"):
            assert refusal(client.get(path, headers={"Authorization": wrong})) == (401, "no-token")
    assert client.get("").headers["www-authenticate"].startswith("Basic ")
    assert client.get("openapi.json", headers=bearer).json()["security"]
    for host, status in (("olap.example", 200), ("192.0.2.1:8642", 200), ("a.example", 403)):
        assert client.get("", headers=bearer | {"Host": host}).status_code == status


def test_only_the_pages_own_files_are_served(client):
    assert client.get("static/%2e%2e/app.py").status_code == 404


@pytest.mark.parametrize(
    "template",
    [
        "SELECT * FROM read_text('{folder}/private.csv')",
        "SELECT * FROM '{folder}/private.csv'",
        "SELECT size FROM read_blob('{folder}/shop.duckdb')",
        "SELECT revenue, (SELECT max(content) FROM read_text('{folder}/private.csv')) FROM sales",
        "SELECT * FROM query('SELECT size FROM read_blob(''{folder}/shop.duckdb'')')",
        "SELECT * FROM glob('{folder}/*')",
        "SELECT * FROM read_csv('{url}')",
        "SELECT current_setting('temp_directory')",
        "SELECT path FROM duckdb_databases",
        "COPY (SELECT 1) TO '{folder}/new.csv'",
        "SELECT 1; COPY (SELECT 1) TO '{folder}/new.csv'",
        "ATTACH '{folder}/new.duckdb'",
        "INSTALL nothing FROM '{url}'",
        "SET enable_external_access = true",
        "DELETE FROM sales",
        "CREATE TEMP TABLE t AS SELECT 1",
        "WITH gone AS (DELETE FROM sales RETURNING *) SELECT * FROM gone",
    ],
)
def test_no_sql_writes_or_reads_files_or_connects(client, shop_folder, template):
    def files():
        visible = (each for each in shop_folder.iterdir() if not each.name.startswith("."))
        return {each.name: each.stat().st_mtime_ns for each in visible}

    (shop_folder / "private.csv").write_text("word\nswordfish\n")
    before = files()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.csv"
        sql = template.format(folder=shop_folder, url=url)
        responses = [client.post("api/sql", json={"sql": sql})]
        for path, field, text in (
            ("query", "measure", f"m = max(({sql}))"),
            ("query", "by", f"b = ({sql})"),
            ("query", "where", f"true AND exists ({sql})"),
            ("query", "having", f"exists ({sql})"),
            ("query", "order", f"({sql})"),
            ("rows", "column", f"({sql})"),
        ):
            responses.append(client.post(f"api/{path}", json={"cube": "sales", field: [text]}))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [each.status_code for each in responses] == [400] * len(responses)
    assert not any("swordfish" in each.text for each in responses)
    assert files() == before


def test_a_large_body_is_refused_whether_or_not_it_says_its_size(client):
    body, headers = b" " * MAX_BODY_BYTES + b"{}", {"Content-Type": "application/json"}
    for content in (body, iter([body[:1000], body[1000:]])):
        response = client.post("api/query", content=content, headers=headers)
        assert refusal(response) == (413, "body-limit")


def test_too_many_rows_are_refused_not_cut(shop, serve):
    client = serve(shop, max_rows=8)
    assert len(client.get("api/rows?cube=sales").json()) == 8
    endless = {"sql": "SELECT * FROM range(10000000000000)", "format": "csv"}
    assert refusal(client.post("api/sql", json=endless)) == (422, "row-limit")
    sparse = "api/query?cube=sales&measure=revenue&by=ticket&pivot=date.day&format="
    assert len(client.get(sparse + "json").json()) == 8
    assert refusal(client.get(sparse + "csv")) == (422, "row-limit")


def test_too_many_bytes_are_refused(client, monkeypatch):
    monkeypatch.setattr(work, "MAX_RESULT_BYTES", 2**20)
    wide = {"sql": "SELECT repeat('x', 100000) || range FROM range(20)"}
    assert refusal(client.post("api/sql", json=wide)) == (422, "size-limit")


def test_slow_requests_are_stopped_and_free_their_threads(shop, serve):
    client = serve(shop, timeout=1.0)
    with ThreadPoolExecutor(work.THREADS + 2) as pool:
        slow = pool.map(
            lambda _: client.post("api/sql", json={"sql": ENDLESS}), range(work.THREADS + 2)
        )
        assert {refusal(each) for each in slow} == {(504, "time-limit")}
    assert client.get("api/query?cube=returns&measure=refunds").json() == [{"refunds": 0.75}]


def test_writing_a_result_counts_towards_the_time(shop, serve):
    large = {"sql": "SELECT range, -range, range / 7 FROM range(900000)", "format": "xlsx"}
    assert refusal(serve(shop, timeout=0.3).post("api/sql", json=large)) == (504, "time-limit")


@pytest.mark.parametrize("read", [lambda r: r.to_arrow(), lambda r: r.to_reader().read_all()])
def test_a_deadline_stops_its_own_thread_alone(shop, read):
    def hurried():
        with pytest.raises(olapkit.OlapError, match="time-limit"), deadline(shop, 0.1):
            read(shop.select(ENDLESS))
        return read(shop.select("SELECT 1"))[0][0].as_py()

    with ThreadPoolExecutor(1) as pool:
        started, other = time.monotonic(), pool.submit(hurried)
        while not other.done():
            assert time.monotonic() - started < 20
            total = read(shop.select("SELECT sum(range) FROM range(1000000)"))
            assert total[0][0].as_py() == 499_999_500_000
        assert other.result() == 1
