"""Back-propagation in a small network, with every number along the way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, Place, suggest
from olapkit.mining.arrays import Floats, encode, floats
from olapkit.mining.columns import is_number
from olapkit.mining.methods import bad_value, method, within
from olapkit.mining.reading import no_data, source
from olapkit.mining.results import Mined
from olapkit.mining.rows import choose_columns

_MOST_WEIGHTS = 500
_MOST_STEPS = 20_000


@method
def backpropagate(
    q: Query,
    *,
    target: str,
    features: Sequence[str] = (),
    hidden: Sequence[int] = (2,),
    weights: Mapping[str, float] | None = None,
    learning_rate: float = 0.5,
    epochs: int = 1,
    seed: int = 0,
) -> Mined:
    """Trace back-propagation in a small network, one row at a time.

    Units are sigmoid, the loss is half the squared error, and weights change after each row
    (Rumelhart, Hinton and Williams, 1986). Units are numbered from the first input. A step has
    its `loss`, each unit's output `o3` and delta `d3`, and the new weights `w13` and biases `b3`.
    From ten units on, a weight is written `w1_13`. Inputs are not scaled.

    Args:
        target: Numbers from 0 to 1, or two classes, of which the later is 1.
        features: The inputs, which are numbers. By default, all other columns but keys.
        hidden: The units in each hidden layer.
        weights: First weights and biases by name. The others are drawn from -0.5 to 0.5.
        learning_rate: The size of each step.
        epochs: The number of passes over the rows.
        seed: Decides the weights that are not given.

    Examples:
        olapkit mine backpropagate xor.csv --target y --weights w13=0.5,b3=0.6
    """
    within("learning_rate", learning_rate, 0, 1000)
    within("epochs", epochs, 1, _MOST_STEPS)
    within("seed", seed, 0)
    inputs, goals, left_out = _read(q, target, features, _MOST_STEPS // epochs)
    sizes = [inputs.shape[1], *hidden, 1]
    if min(sizes) < 1 or sum((a + 1) * b for a, b in pairwise(sizes)) > _MOST_WEIGHTS:
        fix = f"give layers of 1 unit or more, with {_MOST_WEIGHTS} weights at most."
        raise bad_value("hidden", hidden, fix)
    units = [range(a + 1, b + 1) for a, b in pairwise([0, *accumulate(sizes)])]
    gap = "_" if sum(sizes) > 9 else ""
    names = [
        [*([f"w{i}{gap}{j}" for j in after] for i in before), [f"b{j}" for j in after]]
        for before, after in pairwise(units)
    ]
    flat = [name for layer in names for row in layer for name in row]
    first = dict(zip(flat, np.random.default_rng(seed).uniform(-0.5, 0.5, len(flat)), strict=True))
    for name in (weights or {}).keys() - first.keys():
        cause = f"The network has no weight '{name}'."
        raise OlapError("bad-value", cause, suggest(name, flat, "weights"), Place("weights"))
    first |= weights or {}
    layers = [np.array([[first[name] for name in row] for row in layer]) for layer in names]
    steps = np.array(
        [s for _ in range(epochs) for s in _steps(layers, inputs, goals, learning_rate)]
    )
    computed = [unit for layer in units[1:] for unit in layer]
    headings = ["loss", *(f"{letter}{unit}" for letter in "od" for unit in computed), *flat]
    epoch, row = np.indices((epochs, len(goals))).reshape(2, -1) + 1
    table = pa.table([epoch, row, *steps.T], names=["epoch", "row", *headings])
    summary = f"A {'-'.join(map(str, sizes))} network, with the weights after each step."
    summary += f"\nRows left out for a missing value: {left_out:,}." if left_out else ""
    return Mined(q, table, summary, dict.fromkeys(headings, ".6f"))


def _read(q: Query, target: str, features: Sequence[str], most: int) -> tuple[Floats, Floats, int]:
    sources, names, identifiers = choose_columns(q, [target, *features])
    goal = names[target]
    inputs = [names[each] for each in features] or [
        name for name in sources if name != goal and name not in identifiers
    ]
    if not inputs:
        raise no_data("There is nothing to predict from.", "name some 'features'.")
    unread = source(q, {name: sources[name] for name in (*inputs, goal)})
    table = q.warehouse.select(f"SELECT * FROM t LIMIT {most + 1}", t=unread).to_arrow()
    if len(table) > most:
        cause = f"A trace has at most {_MOST_STEPS:,} steps."
        raise OlapError("too-large", cause, "use 'classify' with the algorithm 'mlp'.")
    if is_number(table[goal].type):
        goals = floats(table[goal], goal)
    else:
        codes = encode(table[goal]).codes
        goals = np.where(codes < 0, np.nan, codes)
    if ((goals < 0) | (goals > 1)).any():
        raise bad_value("target", target, "name two classes, or numbers from 0 to 1.")
    data = np.column_stack([*(floats(table[name], name) for name in inputs), goals])
    data = data[np.isfinite(data).all(axis=1)]
    if not len(data):
        raise no_data("No row has all of its values.")
    return data[:, :-1], data[:, -1], len(table) - len(data)


def _steps(layers: list[Floats], inputs: Floats, goals: Floats, rate: float) -> Iterator[Floats]:
    """Train in place. A layer's last row holds its biases."""
    for row, goal in zip(inputs, goals, strict=True):
        outputs = [row]
        for layer in layers:
            outputs.append((1 + np.tanh((outputs[-1] @ layer[:-1] + layer[-1]) / 2)) / 2)
        error = goal - outputs[-1]
        deltas = [error * outputs[-1] * (1 - outputs[-1])]
        for layer, output in zip(layers[:0:-1], outputs[-2:0:-1], strict=True):
            deltas.insert(0, output * (1 - output) * (layer[:-1] @ deltas[0]))
        for layer, output, delta in zip(layers, outputs, deltas, strict=False):
            layer += rate * np.outer(np.append(output, 1), delta)
        yield np.concatenate([error**2 / 2, *outputs[1:], *deltas, *map(np.ravel, layers)])
