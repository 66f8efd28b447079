"""Features and searches on scikit-learn's digits and on made-up sounds, and on ten times as many.

python -m benchmarks.media

The further digits are copies with noise. A sound is a second of a tone in noise, at 16 kHz.
"""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from PIL import Image
from sklearn.datasets import load_digits

import olapkit
from benchmarks.harness import timed
from olapkit import mining

DIGITS = load_digits().images
RANDOM = np.random.default_rng(0)


def write_digit(folder: Path, at: int) -> str:
    noise = RANDOM.integers(16, size=(8, 8)) * (at >= len(DIGITS))
    Image.fromarray((DIGITS[at % len(DIGITS)] * 15 + noise).astype(np.uint8)).save(
        folder / f"{at}.png"
    )
    return f"{at}.png"


def write_sound(folder: Path, at: int) -> str:
    tone = np.sin(np.arange(16_000) * RANDOM.uniform(0.05, 2)) / 2
    soundfile.write(folder / f"{at}.wav", tone + RANDOM.normal(0, 0.05, 16_000), 16_000)
    return f"{at}.wav"


def measure(write: Callable[[Path, int], str], count: int, describe: Any, search: Any) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["OLAPKIT_CACHE_DIR"] = str(folder / "cache")
        names = [write(folder, at) for at in range(count)]
        (folder / "files.csv").write_text("\n".join(["file", *names]))
        time.sleep(2)  # younger files are checked by their digests
        with olapkit.open(folder / "files.csv") as wh:
            q, where = wh.cube(), {"path": "file", "folder": folder}
            search(q.limit(1), like=names[0], **where)
            first = timed(describe, q, **where)[0]
            searches = [timed(search, q, like=like, **where) for like in names[:5]]
            assert not any(found.decoded for _, found in searches)
            middle = np.median([seconds for seconds, _ in searches])
            print(
                f"{count:,} files: {describe.__name__} without an index {first:.2f} s, "
                f"{search.__name__} with it {middle:.3f} s"
            )


def main() -> None:
    for times in (1, 10):
        measure(write_digit, times * len(DIGITS), mining.image_features, mining.similar_images)
    for times in (1, 10):
        measure(write_sound, times * 500, mining.audio_features, mining.similar_sounds)


if __name__ == "__main__":
    main()
