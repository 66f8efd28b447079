from decimal import Decimal


def rows_of(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def comparable(rows, *, ordered):
    """Rows with every number to ten digits, sorted unless their order matters."""

    def value(each):
        return float(f"{each:.10g}") + 0 if type(each) in (int, float, Decimal) else each

    listed = [tuple(map(value, row)) for row in rows]
    return listed if ordered else sorted(listed, key=repr)
