import pyarrow as pa
import pytest

from olapkit.errors import OlapError
from olapkit.output import Heading, Shape
from olapkit.output.charts import KINDS, chart, embed

MONTH, STORE, CITY = Heading("month", is_time=True), Heading("store.state"), Heading("store.city")
MONTHS = [f"2025-{month:02}" for month in range(1, 9)]


def test_time_makes_a_line_for_each_member_with_gaps():
    rows = [("a", month) for month in MONTHS[1:]] + [("b", month) for month in reversed(MONTHS)]
    states, months = zip(*rows, strict=True)
    table = pa.table({"store.state": states, "month": months, "n": range(15)})
    a, b = chart(table, Shape((STORE, MONTH))).data
    assert (a.type, a.name, list(a.x)) == ("scatter", "a", MONTHS)
    assert (a.y, b.y) == ((None, *range(7)), tuple(range(14, 6, -1)))


def test_totals_are_left_out(pivot):
    drawn = {trace.name: dict(zip(trace.x, trace.y, strict=True)) for trace in chart(*pivot).data}
    assert drawn == {
        "ME / Portland": {"2024": None, "2025": 1200.5},
        "OR / Portland": {"2024": 10, "2025": 20},
        "(unknown)": {"2024": -5.25, "2025": None},
    }


def test_a_hierarchy_makes_one_bar_for_each_member():
    table = pa.table({"store.state": ["ME", "OR"], "store.city": ["Portland"] * 2, "n": [1, 2]})
    (bars,) = chart(table, Shape((STORE, CITY))).data
    assert (bars.type, bars.y, bars.x) == ("bar", ("ME / Portland", "OR / Portland"), (1, 2))


def test_measures_in_different_units_get_their_own_axes():
    table = pa.table({"month": MONTHS[:1], "revenue": [900], "profit": [300], "margin": [0.3]})
    shape = Shape((MONTH,), formats={"revenue": "$,d", "profit": "$,d", "margin": ".0%"})
    assert [trace.yaxis for trace in chart(table, shape).data] == ["y", "y", "y2"]


def test_quarters_across_their_years_make_one_series():
    table = pa.table({"year": [2024, 2025], "quarter": ["2024-Q4", "2025-Q1"], "n": [1, 2]})
    shape = Shape((Heading("year", is_time=True),), (Heading("quarter", is_time=True),))
    assert [(bars.x, bars.y) for bars in chart(table, shape).data] == [
        (("2024-Q4", "2025-Q1"), (1, 2))
    ]


def test_plain_rows_are_drawn_along_their_labels():
    (bars,) = chart(pa.table({"name": ["a", "b"], "n": [1, 2]}), Shape()).data
    assert (bars.y, bars.x) == (("a", "b"), (1, 2))
    with pytest.raises(OlapError, match="leave out any totals"):
        chart(pa.table({"name": ["a", None], "n": [1, 1]}), Shape())


def test_many_members_make_a_heatmap():
    table = pa.table(
        {"store.state": list("abcdefghijklm"), "month": MONTHS[:1] * 13, "n": range(13)}
    )
    (cells,) = chart(table, Shape((STORE,), (MONTH,))).data
    assert (cells.type, [list(row) for row in cells.z]) == ("heatmap", [[n] for n in range(13)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [0, 1])
def test_members_stay_text(kind, rows):
    name = "</script><a href='x'>"
    table = pa.table({"store.state": [name], name: [1], "m": [2]}).slice(0, rows)
    figure = chart(table, Shape((STORE,)), kind, title=name)
    assert "<a href" not in str(figure.to_dict())
    assert embed(figure, "c").count("</script>") == 1


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(OlapError, match="no numbers"):
        chart(pa.table({"store.state": ["a"]}), Shape((STORE,)))
    with pytest.raises(OlapError, match="same labels"):
        chart(pa.table({"store.state": ["a", "a"], "n": [1, 2]}), Shape((STORE,)))
    with pytest.raises(OlapError, match="write 'line'"):
        chart(pa.table({"n": [1]}), Shape(), "lines")
