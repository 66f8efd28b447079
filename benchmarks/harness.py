"""What every benchmark shares: its data, its clock and its summary."""

import compileall
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import olapkit

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("OLAPKIT_BENCHMARK_DATA", ROOT / "benchmarks" / "data"))


def tpch(scale: float) -> Path:
    """The folder of TPC-H at this scale, written on first use, and named in TPCH_DIR."""
    folder = DATA / f"tpch{scale:g}"
    if not folder.exists():
        draft = folder.with_name(folder.name + "-draft")
        command = ["tpchgen-cli", "parquet", "-s", f"{scale:g}", "--output-dir", str(draft)]
        subprocess.run(command, check=True)
        draft.rename(folder)
    os.environ["TPCH_DIR"] = str(folder)
    return folder


def timed(work: Callable[..., Any], *args: Any, **options: Any) -> tuple[float, Any]:
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = work(*args, **options)
    return time.perf_counter() - start, result


def summary(name: str, rival: Sequence[float], ours: Sequence[float]) -> str:
    """One line on paired timings: the geometric means, their ratio, and the worst ratio."""
    ratios = [theirs / mine for theirs, mine in zip(rival, ours, strict=True)]
    mean = statistics.geometric_mean
    return (
        f"{name}: {mean(ratios):.2f} times (worst {min(ratios):.2f}); "
        f"rival {mean(rival) * 1e3:.2f} ms, olapkit {mean(ours) * 1e3:.2f} ms, {len(ours)} runs"
    )


def compile_as_installed() -> None:
    """Write olapkit's bytecode, as pip has for the rival's libraries. A checkout may have none."""
    compileall.compile_dir(Path(olapkit.__file__).parent, quiet=1)
