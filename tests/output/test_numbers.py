from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from olapkit.errors import OlapError
from olapkit.output.numbers import NumberFormat


@pytest.mark.parametrize(
    ("notation", "value", "text"),
    [
        ("$,.2f", Decimal("-1234.565"), "-$1,234.57"),
        ("$,.2f", Decimal("9" * 36 + ".25"), "$" + ",".join(["999"] * 12) + ".25"),
        ("$,.2f", -0.001, "$0.00"),
        ("€,.0f", 2.5, "€3"),
        (",.2f €", 1234, "1,234.00 €"),
        ("CHF ,.2f", 5, "CHF 5.00"),
        ("($,.0f", -1200, "($1,200)"),
        (",d", 2**63 - 1, "9,223,372,036,854,775,807"),
        (",d", 1234.5, "1,235"),
        (",", Decimal("1234.5"), "1,234.5"),
        (".1%", 0.12345, "12.3%"),
        ("+.1%", Decimal("0.0005"), "+0.1%"),
        ("+.1%", 0, "0.0%"),
        (".2~f", 1.5, "1.5"),
        (".3s", 1234567, "1.23M"),
        (".3s", 999_999, "1.00M"),
        ("$.2s", 12, "$12"),
        (".3g", 0.00123456, "0.00123"),
        (".2e", 12345, "1.23e+04"),
        ("05d", 42, "00042"),
        (".1f", float("nan"), "NaN"),
        (".1f", float("-inf"), "-∞"),
    ],
)
def test_formats(notation, value, text):
    assert NumberFormat.parse(notation)(value) == text


@pytest.mark.parametrize("notation", ["#,##0.00", "0.0%", "money", ".2f.2f", "{:.2f}"])
def test_other_notations_are_refused(notation):
    with pytest.raises(OlapError, match="not a number format"):
        NumberFormat.parse(notation)


@pytest.mark.parametrize(
    ("column", "texts"),
    [
        ([Decimal("565238.1300"), Decimal("1.0000")], ["565,238.13", "1.00"]),
        ([Decimal("0.0001"), Decimal("2.5000")], ["0.0001", "2.5000"]),
        ([1 / 3, 0.5], ["0.333", "0.500"]),
        ([1234.56789, 50.0, 0.00012345], ["1,234.57", "50.00", "0.00012"]),
        ([1e300, 3.0], ["1.00e+300", "3"]),
    ],
)
def test_a_default_format_suits_its_column(column, texts):
    assert list(map(NumberFormat.fitting(column, comma=True), column)) == texts


@given(st.decimals(allow_nan=False, allow_infinity=False, places=9))
def test_a_default_format_never_rounds_a_decimal(value):
    text = NumberFormat.fitting([Decimal("1.50")], comma=True)(value)
    assert Decimal(text.replace(",", "")) == value
