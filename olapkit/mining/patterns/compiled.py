"""What the pattern kernels add to `olapkit.kernels.native`."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from olapkit.kernels.native import cores

Ints: TypeAlias = NDArray[np.int32]
Flags: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")


def compiled(function: F) -> F:
    """Like `kernel`, for a function that allocates arrays."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def _popcount(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


popcount: Callable[[Any], int] = intrinsic(_popcount)


def each(
    work: Callable[[T], R], jobs: Iterable[T], stop: Callable[[], object] = lambda: None
) -> list[R]:
    """Run jobs on all cores. `stop` tells the running ones to end, as after an interrupt."""
    with ThreadPoolExecutor(cores()) as pool:
        try:
            return list(pool.map(work, jobs))
        except BaseException:
            stop()
            raise


def spans(count: int, least: int = 20_000) -> list[slice]:
    """Cut a range into a few jobs. There is always one, and the cores do not change the cuts."""
    size = max(least, -(-count // 8))
    return [slice(at, min(at + size, count)) for at in range(0, max(count, 1), size)]
