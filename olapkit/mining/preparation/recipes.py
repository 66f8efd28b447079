"""Steps written as text, such as `scale min-max columns=age,income`."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from olapkit.errors import OlapError, Place, suggest
from olapkit.mining.methods import bad_value, parameters
from olapkit.mining.preparation.binning import Discretize, Smooth
from olapkit.mining.preparation.coding import Encode
from olapkit.mining.preparation.imputation import Impute
from olapkit.mining.preparation.reduction import Reduce
from olapkit.mining.preparation.scaling import Scale
from olapkit.mining.preparation.screening import Screen
from olapkit.mining.preparation.selection import Select
from olapkit.mining.preparation.steps import Step

STEPS: dict[str, type[Step]] = {
    each.__name__.lower(): each
    for each in (Impute, Smooth, Screen, Scale, Encode, Discretize, Reduce, Select)
}


def parse_steps(steps: Iterable[str | Step]) -> list[Step]:
    """Each text is a step's name, perhaps its method, and then `setting=value` pairs."""
    texts: list[str | Step] = []
    for each in steps:
        # The command line splits an option at commas, also at those of `columns=age,income`.
        follows = texts and isinstance(texts[-1], str) and "=" in texts[-1].rpartition(" ")[2]
        if follows and isinstance(each, str) and each.partition(" ")[0].lower() not in STEPS:
            texts[-1] = f"{texts[-1]},{each}"
        else:
            texts.append(each)
    try:
        return [each if isinstance(each, Step) else _parse(each) for each in texts]
    except OlapError as error:
        error.place = Place("steps")
        raise


def _parse(text: str) -> Step:
    try:
        name, *words = shlex.split(text)
    except ValueError:
        raise bad_value("steps", text, "write, say, 'scale min-max columns=age'.") from None
    if name.lower() not in STEPS:
        raise OlapError(
            "unknown-step", f"There is no step '{name}'.", suggest(name, STEPS, "steps")
        )
    step = STEPS[name.lower()]
    known, settings = parameters(step.__init__), {}
    for word in words:
        key, _, value = word.partition("=") if "=" in word else ("method", "", word)
        if key not in known:
            cause = f"The step '{name}' has no setting '{key}'."
            raise OlapError("unknown-parameter", cause, suggest(key, known, "settings"))
        settings[key] = known[key].convert(known[key].from_texts([value]))
    return step(**settings)
