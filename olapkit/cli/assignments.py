"""Options of the form NAME=VALUE, which give parameters their values."""

from collections.abc import Iterable

from olapkit.errors import OlapError, Place


def assignments(texts: Iterable[str], option: str) -> dict[str, str]:
    values = {}
    for text in texts:
        name, separator, value = text.partition("=")
        if not separator:
            cause = f"'{text}' gives no value."
            raise OlapError("bad-parameter", cause, "write NAME=VALUE.", Place(option))
        values[name.strip().removeprefix("$")] = value
    return values
