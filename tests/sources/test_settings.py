import pytest

from olapkit.errors import OlapError
from olapkit.schema.document import parse_yaml
from olapkit.schema.sources import Source, parse_sources, parse_type, without_passwords


def parsed(parse, text):
    node = parse_yaml(text, "schema.yaml", "source")
    result = parse(node)
    node.mistakes.raise_any()
    return result


def test_short_and_long_forms_mix():
    assert parsed(parse_sources, "[a.csv, {path: b.txt, delimiter: tab, dates: DMY}]") == (
        Source(path="a.csv"),
        Source(path="b.txt", delimiter="\t", dates="dmy"),
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{path: a.csv, delimeter: ';'}", "write 'delimiter'"),
        ("{path: a.csv, sql: select 1}", "exactly one of 'path'"),
        ("{url: 'sqlite:///a.db'}", "'table' and 'query'"),
        ("{path: a.csv, watermark: id}", "no setting 'watermark'"),
        ("{path: a.csv, encoding: base64}", "not a text encoding"),
        ("{path: a.csv, decimal: ',', thousands: ','}", "both ','"),
        ("{path: a.csv, dates: european}", "dmy, mdy, ymd"),
        ("postgresql://ann:s3cret@db/shop", "is a URL"),
    ],
)
def test_mistakes_in_a_source(text, said):
    with pytest.raises(OlapError, match=r"schema\.yaml:1") as caught:
        parsed(parse_sources, text)
    assert said in str(caught.value)
    assert "s3cret" not in str(caught.value)


def test_types():
    written = ["Integer", "text", "numeric( 10, 2 )", "decimal(5)"]
    expected = ["BIGINT", "VARCHAR", "DECIMAL(10,2)", "DECIMAL(5,0)"]
    assert [parsed(parse_type, text) for text in written] == expected
    for text in ("decimal", "decimal(39,2)", "decimal(2,3)", "int); drop table sales"):
        with pytest.raises(OlapError, match="unknown-type"):
            parsed(parse_type, text)


@pytest.mark.parametrize(
    ("url", "masked"),
    [
        ("postgresql://ann:s3@c/ret@db:5432/shop", "postgresql://ann:***@db:5432/shop"),
        (
            "postgresql://db/shop?password=s3cret&user=ann",
            "postgresql://db/shop?password=***&user=ann",
        ),
        ("mssql://?odbc_connect=PWD%3Ds3cret", "mssql://?odbc_connect=***"),
        ("postgresql://ann:${PASSWORD}@db/shop", None),
        ("postgresql://ann@db:5432/shop", None),
        ("postgresql://db:5432/shop?user=ann@example.com", None),
        ("sqlite:///shop.db", None),
    ],
)
def test_passwords_are_masked(url, masked):
    document = {"facts": {"sales": {"source": [{"url": url, "table": "sales"}]}}}
    assert without_passwords(document)["facts"]["sales"]["source"][0]["url"] == (masked or url)


def test_paths_take_variables_and_globs(read, monkeypatch):
    for name in ("b.csv", "a.csv", "~$a.csv", "deep/c.csv"):
        read.write(f"2024/{name}", "n\n1\n")
    with pytest.raises(OlapError, match="SALES_YEAR is not set"):
        read.inputs("${SALES_YEAR}/*.csv")
    monkeypatch.setenv("SALES_YEAR", "2024")
    found = read.inputs("${SALES_YEAR}/**/*.csv")
    assert [input_.path.name for input_ in found] == ["a.csv", "b.csv", "c.csv"]
    with pytest.raises(OlapError, match=r"write 'a\.csv'"):
        read.inputs("2024/aa.csv")


@pytest.mark.parametrize("value", ["make_date(y, m, d)", "decimal(10,2)"])
def test_a_value_that_a_comma_cuts_short_is_one_mistake(value):
    with pytest.raises(OlapError, match="a comma ends the value") as caught:
        parse_yaml(f"derived: {{a: {value}}}", "s.yaml")
    assert str(caught.value.place) == "s.yaml:1:14"
    assert parse_yaml(f'{{a: "{value}", b: "(", c: }}', "s.yaml")["a"].text() == value
