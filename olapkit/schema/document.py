"""A YAML document as plain data that remembers where each value stood."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from olapkit.errors import Mistakes, OlapError, Place, suggest

if TYPE_CHECKING:
    import yaml

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True, slots=True)
class Node:
    """A mapping, a list, text or nothing.

    Scalars stay text until a reader asks for a type, so that `NO` and `010` mean what they say.
    A value of the wrong kind is recorded in `mistakes` and read as absent.
    """

    value: dict[str, Node] | list[Node] | str | None
    name: str
    place: Place | None
    mistakes: Mistakes

    def __bool__(self) -> bool:
        return self.value is not None

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    def __getitem__(self, key: str) -> Node:
        if isinstance(self.value, dict) and key in self.value:
            return self.value[key]
        return Node(None, key, self.place, self.mistakes)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    def reject(self, code: str, cause: str, fix: str) -> None:
        """Record a mistake at this value."""
        self.mistakes.add(OlapError(code, cause, fix, self.place))

    def entries(self) -> Iterator[tuple[str, Node]]:
        """The keys and values of a mapping."""
        if isinstance(self.value, dict):
            yield from self.value.items()
        elif self:
            self._expected("a mapping", "write 'name: value' lines below it.")

    def allow(self, *keys: str) -> Node:
        """Check that this is a mapping of just these keys."""
        for key, node in self.entries():
            if key not in keys:
                # A slip in YAML can make a key of a URL, or of its end, with the password in it.
                shown = f"...@{key.rpartition('@')[2]}" if "@" in key else key
                cause = f"'{self.name}' has no setting '{shown}'."
                node.reject("unknown-key", cause, suggest(key, keys, "settings"))
        return self

    def items(self) -> Sequence[Node]:
        """The items of a list. A lone value is a list of one."""
        if isinstance(self.value, list):
            return self.value
        return [self] if self else []

    def text(self) -> str | None:
        if self.value is None or isinstance(self.value, str):
            return self.value
        self._expected("text", "write one value, in quotes if it holds ':', ',' or brackets.")
        return None

    def texts(self) -> tuple[str, ...]:
        return tuple(text for item in self.items() if (text := item.text()) is not None)

    def required(self, key: str, example: str) -> Node:
        """The value of a key that must be there."""
        if not self[key]:
            self.reject("missing-key", f"'{self.name}' needs '{key}'.", f"add '{key}: {example}'.")
        return self[key]

    def choice(self, *choices: str) -> str | None:
        text = self.text()
        if text is None or text.lower() in choices:
            return text and text.lower()
        self.reject("bad-value", f"'{self.name}' cannot be '{text}'.", suggest(text, choices))
        return None

    def flag(self) -> bool:
        text = self.text()
        if text is not None and text.lower() not in _BOOLEANS:
            self._expected("true or false", f"write '{self.name}: true'.")
        return _BOOLEANS.get((text or "").lower(), False)

    def integer(self, low: int, high: int) -> int | None:
        text = self.text()
        if text is None:
            return None
        if text.isdecimal() and len(text) < 20 and low <= int(text) <= high:
            return int(text)
        self._expected(f"a whole number from {low} to {high}", f"replace '{text}' by one.")
        return None

    def plain(self) -> Any:
        """The value as dicts, lists and text, which JSON can hold."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value

    def _expected(self, kind: str, fix: str) -> None:
        self.reject("bad-value", f"'{self.name}' must be {kind}.", fix)


def from_plain(value: Any, name: str = "schema", mistakes: Mistakes | None = None) -> Node:
    """Wrap dicts, lists and scalars, which have no places."""
    mistakes = mistakes or Mistakes()
    if isinstance(value, dict):
        value = {str(key): from_plain(item, str(key), mistakes) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [from_plain(item, name, mistakes) for item in value]
    elif value is not None:
        value = str(value)
    return Node(value, name, None, mistakes)


def read_yaml(path: Path, name: str = "schema") -> Node:
    """Read a YAML file. A repeated key is recorded as a mistake."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        cause = f"Cannot read this file: {error.strerror}."
        raise OlapError("unreadable-file", cause, "check the path.", Place(str(path))) from None
    return parse_yaml(data, str(path), name)


def parse_yaml(data: bytes | str, file: str, name: str = "schema") -> Node:
    """Parse YAML that came from `file`."""
    import yaml

    if len(data) > MAX_BYTES:
        raise _too_large(f"is over {MAX_BYTES:,} bytes", Place(file))
    try:
        _check_depth(data, file)
        root = yaml.compose(data, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = f"This is not valid YAML: {error.problem}."
        fix = "indent with spaces, close brackets, and quote values that hold ': ', '{' or '%'."
        raise OlapError("bad-yaml", cause, fix, _place(file, mark)) from None
    except yaml.YAMLError as error:
        cause = f"This is not text: {str(error).splitlines()[0]}."
        raise OlapError("bad-yaml", cause, "save the file as UTF-8.", Place(file)) from None
    return _Converter(file).convert(root, name, Place(file, 1, 1), 0)


def _check_depth(data: bytes | str, file: str) -> None:
    """Refuse deep nesting before the composer, which recurses, meets it."""
    import yaml

    depth = 0
    for event in yaml.parse(data, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _too_large(f"nests over {MAX_DEPTH} deep", _place(file, event.start_mark))


def _place(file: str, mark: Any) -> Place:
    return Place(file, mark.line + 1, mark.column + 1) if mark else Place(file)


def _too_large(how: str, place: Place) -> OlapError:
    return OlapError("too-large", f"The document {how}, which is the limit.", "shorten it.", place)


def _is_cut_short(node: Any) -> bool:
    """Whether this is unquoted text with a bracket left open, as of `{a: round(x, 2)}`."""
    is_plain = isinstance(node.value, str) and not node.style
    return is_plain and bool(node.value.count("(") > node.value.count(")"))


class _Converter:
    """Turns PyYAML's nodes into ours, and counts them, because aliases can multiply."""

    def __init__(self, file: str) -> None:
        self.file, self.mistakes, self.count = file, Mistakes(), 0

    def convert(self, node: yaml.Node | None, name: str, place: Place, depth: int) -> Node:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            raise _too_large(f"has aliases that make over {MAX_VALUES:,} values", place)
        value: dict[str, Node] | list[Node] | str | None
        if node is None or node.tag.endswith(":null"):
            value = None
        elif isinstance(node.value, str):
            value = node.value
        elif node.tag.endswith(":map"):
            value = self._mapping(node, depth)
        else:
            value = [
                self.convert(item, name, _place(self.file, item.start_mark), depth + 1)
                for item in node.value
                if not isinstance(item, tuple)
            ]
        return Node(value, name, place, self.mistakes)

    def _mapping(self, node: Any, depth: int) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for (_, value), (_, rest) in pairwise(node.value if node.flow_style else ()):
            if _is_cut_short(value) and rest.value == "":
                cause = f"Inside {{...}} a comma ends the value, which leaves '{value.value}'."
                fix = 'put the whole value in "double quotes", or on a line of its own.'
                raise OlapError("bad-yaml", cause, fix, _place(self.file, value.start_mark))
        for key, value in node.value:
            name = key.value if isinstance(key.value, str) else "?"
            child = self.convert(value, name, _place(self.file, key.start_mark), depth + 1)
            if key.tag.endswith(":merge"):
                for item in reversed(child.items()):
                    merged.update(item.entries())
            elif name in own:
                cause = f"'{name}' is given twice; the first is at {own[name].place}."
                child.reject("repeated-key", cause, "remove or rename one of them.")
            else:
                own[name] = child
        return merged | own
