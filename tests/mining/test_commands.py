"""Commands and task files make the same call as Python does."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Literal

import pytest
from click.testing import CliRunner

import olapkit
from olapkit import OlapError, mining
from olapkit.cli import main
from olapkit.mining.methods import parameters

LINES = "ticket,item,age\n1,tea,20\n1,milk,20\n2,tea,25\n2,milk,25\n3,tea,70\n3,jam,70\n4,<b>,70\n"
BASKETS = ("--basket", "ticket", "--item", "item")
TASK = """\
data:
  warehouse: shop.duckdb
  where: ticket < 4
knowledge:
  method: rules
  basket: ticket
  item: [stage, kind]
  antecedent: stage
hierarchies:
  stage: {of: age, bands: {old: 65, young: 0}}
  kind: {of: item, groups: {dairy: [milk], "Mum's": [jam]}}
thresholds:
  min_support: 1
  min_confidence: 100%
presentation:
  output: rules.json
  save: found
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines.csv").write_text(LINES)
    return olapkit.build("lines.csv", "shop.duckdb")


def mine(*arguments):
    return CliRunner().invoke(main, ["mine", *arguments])


def test_a_command_takes_the_query_s_options_and_the_method_s(shop):
    options = (
        "--min-support",
        "50%",
        "--kind",
        "Closed",
        "--where",
        "age < 50",
        "--format",
        "json",
    )
    done = mine("itemsets", "shop.duckdb", *BASKETS, *options)
    assert json.loads(done.stdout) == [{"items": ["milk", "tea"], "count": 2, "support": 1.0}]


def test_a_command_draws_and_saves(shop, tmp_path):
    done = mine("itemsets", "shop.duckdb", *BASKETS, "--plot", "sets.html", "--save", "sets")
    assert done.stdout.startswith("6 frequent itemsets")
    assert (
        "u003cb\\u003e"
        not in (page := (tmp_path / "sets.html").read_text()).rpartition("newPlot")[2]
    )
    assert "milk, tea" in page
    assert shop.saved("sets").to_arrow()["items"].to_pylist()[0] == ["tea"]
    assert "name-taken" in mine("itemsets", "shop.duckdb", *BASKETS, "--save", "sets").stderr
    assert "not-a-warehouse" in mine("itemsets", "lines.csv", *BASKETS, "--save", "sets").stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("rulez",), "write 'rules'"),
        (("rules", "shop.duckdb", *BASKETS, "--min-support", "2.5"), "--min-support: error"),
        (("rules", "shop.duckdb", *BASKETS, "--min-confidence", "80"), "60%"),
        (("rules", "shop.duckdb", *BASKETS, "--consequent", "mlk"), "write 'milk'"),
        (("rules", "shop.duckdb", *BASKETS, "--bands", "age"), "--bands: error"),
        (("rules", "shop.duckdb", *BASKETS, "--by", "age", "--totals"), "error[totals]"),
        (("rules", "shop.duckdb", *BASKETS, "--plot", "x.png"), ".html"),
        (("itemsets", "shop.duckdb", *BASKETS, "--algorithm", "eklat"), "write 'eclat'"),
        (("itemsets", "shop.duckdb", "--item", "itm"), "write 'item'"),
    ],
)
def test_mistakes_name_their_fix(shop, arguments, words):
    done = mine(*arguments)
    assert done.exit_code == 1
    assert words in done.stderr


def test_a_task_runs_from_its_own_folder(shop, tmp_path, monkeypatch):
    (tmp_path / "task.yaml").write_text(TASK)
    monkeypatch.chdir("/")
    assert mine("run", str(tmp_path / "task.yaml")).exit_code == 0
    rules = json.loads((tmp_path / "rules.json").read_text())
    assert [(*rule["antecedent"], *rule["consequent"], rule["count"]) for rule in rules] == [
        ("stage=old", "kind=Mum's", 1),
        ("stage=young", "kind=dairy", 2),
    ]
    assert len(shop.saved("found").to_arrow()) == 2


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("method: rules", "method: rulez", r":5:3: .*\n.*\n.*write 'rules'"),
        ("min_support: 1", "min_suport: 1", r":13:3: .*\n.*\n.*write 'min_support'"),
        ("min_support: 1", "min_support: lots", r":13:3: error\[bad-value\]"),
        ("old: 65", "old: soon", "no lower edge"),
        ("thresholds:", "treshold:", "write 'thresholds'"),
        ("  warehouse: shop.duckdb\n", "", "needs 'warehouse'"),
        ("shop.duckdb", "lines.csv", "would be lost"),
        ("  item: [stage, kind]\n", "", "needs 'item'"),
    ],
)
def test_a_task_s_mistakes_have_their_place(shop, tmp_path, old, new, words):
    (tmp_path / "task.yaml").write_text(TASK.replace(old, new))
    with pytest.raises(OlapError, match=words):
        mining.run_task("task.yaml")


@pytest.mark.parametrize(
    ("kind", "texts", "expected"),
    [
        (Sequence[str], ["a, b", "c"], ["a", "b", "c"]),
        (Sequence[str], ["x = f(a, b)"], ["x = f(a, b)"]),
        (Sequence[Sequence[float]], ["1,2", "3,4"], [[1.0, 2.0], [3.0, 4.0]]),
        (Mapping[str, int], ["a=1,b=2", "c=3"], {"a": 1, "b": 2, "c": 3}),
        (Mapping[str, Sequence[str]], ["a=x,y"], {"a": ["x", "y"]}),
        (int | Literal["auto"], ["AUTO"], "auto"),
        (date | None, ["2025-01-31"], date(2025, 1, 31)),
        (bool, ["no"], False),
    ],
)
def test_text_takes_a_parameter_s_type(kind, texts, expected):
    def function(q, value: kind): ...

    parameter = parameters(function)["value"]
    assert parameter.convert(parameter.from_texts(texts)) == expected
