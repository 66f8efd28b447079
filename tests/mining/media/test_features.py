"""Features against loops and scipy, and what `classify` and `cluster` make of them."""

import json
from collections import Counter

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from PIL import Image, ImageDraw
from scipy import signal
from sklearn.datasets import load_digits, load_sample_image

import olapkit
from olapkit import mining
from olapkit.cli import main


def family(row, start):
    return np.array([value for name, value in row.items() if name.startswith(start)])


@pytest.fixture
def images(files, tmp_path):
    def describe(*pictures, suffix="png", **options):
        names = [f"{at}.{suffix}" for at in range(len(pictures))]
        for name, picture in zip(names, pictures, strict=True):
            picture.save(tmp_path / name, **options)
        found = mining.image_features(files(names), path="file", folder=tmp_path)
        return found.to_arrow().drop_columns("file").to_pylist()

    return describe


@pytest.fixture
def photo(images):
    """A real photograph at the thumbnail's size: its pixels, its greys and its features."""
    picture = Image.fromarray(load_sample_image("china.jpg")).resize((64, 64))
    pixels = np.asarray(picture) / 255
    return pixels, pixels @ [0.299, 0.587, 0.114], images(picture)[0]


def test_colour_is_a_soft_histogram(photo):
    pixels, _, row = photo
    for place in np.ndindex(3, 3, 3):
        hats = [np.interp(pixels[..., c], [0, 0.5, 1], np.eye(3)[at]) for c, at in enumerate(place)]
        name = "colour_" + "".join(map(str, place))
        assert row[name] ** 2 == pytest.approx(np.prod(hats, axis=0).mean(), abs=1e-12)


def test_texture_equals_a_loop_over_pixels(photo):
    _, grey, row = photo
    steps = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]
    counts = Counter()
    for y, x in np.ndindex(62, 62):
        bits = [grey[y + 1 + a, x + 1 + b] > grey[y + 1, x + 1] + 2.5 / 255 for a, b in steps]
        counts[sum(bits) if sum(bits[i] != bits[i - 1] for i in range(8)) <= 2 else 9] += 1
    assert family(row, "texture_pattern") ** 2 == pytest.approx(
        [counts[i] / 62**2 for i in range(10)]
    )
    gaps = [abs(grey[y, x + 4] - grey[y, x]) for y, x in np.ndindex(64, 60)]
    assert row["texture_across_4"] == pytest.approx(np.mean(gaps))


def test_wavelets_hold_the_block_means_and_all_the_energy(photo):
    _, grey, row = photo
    values, blocks = family(row, "wavelet"), grey.reshape(8, 8, 8, 8).mean(axis=(1, 3))
    assert values[0] == pytest.approx(2 * grey.mean())
    assert values[8] == pytest.approx(grey[:32].mean() - grey[32:].mean())
    assert (values[:64] ** 2).sum() == pytest.approx(4 * (blocks**2).mean())
    assert (values**2).sum() == pytest.approx(4 * (grey**2).mean())


def test_shape_has_hus_moments_and_the_directions_of_edges(images):
    picture = Image.new("L", (64, 64), "white")
    ImageDraw.Draw(picture).polygon([(5, 8), (50, 14), (20, 40)], "black")
    stripes = Image.fromarray(np.tile(np.arange(64) // 8 % 2 * 255, (64, 1)).astype(np.uint8))
    row, turned, upright, lying = images(picture, picture.rotate(90), stripes, stripes.rotate(90))
    y, x = np.nonzero(np.asarray(picture) == 0)

    def n(p, q):
        return ((x - x.mean()) ** p * (y - y.mean()) ** q).sum() / len(x) ** (1 + (p + q) / 2)

    hu = np.sqrt(
        [
            (n(2, 0) + n(0, 2)) ** 2,
            (n(2, 0) - n(0, 2)) ** 2 + 4 * n(1, 1) ** 2,
            (n(3, 0) - 3 * n(1, 2)) ** 2 + (3 * n(2, 1) - n(0, 3)) ** 2,
            (n(3, 0) + n(1, 2)) ** 2 + (n(2, 1) + n(0, 3)) ** 2,
        ]
    )
    assert family(row, "shape_moment") == pytest.approx(2 * hu / (1 + hu))
    assert family(turned, "shape_moment") == pytest.approx(family(row, "shape_moment"))
    assert row["shape_area"] == len(x) / 64**2
    assert (upright["shape_edge_0"], lying["shape_edge_4"]) == pytest.approx((1, 1))


def test_one_picture_has_the_same_features_however_it_is_stored(images):
    grey = Image.fromarray(load_sample_image("flower.jpg")).convert("L").resize((90, 60))
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    plain, *others = images(grey, deep, *map(grey.convert, ("RGB", "RGBA", "P", "LA")))
    others += images(deep, grey.convert("CMYK"), suffix="tiff")
    exif = Image.Exif()
    exif[0x0112] = 6
    others += images(grey.rotate(90, expand=True), exif=exif)
    assert all(each == pytest.approx(plain) for each in others)
    clear, white = images(Image.new("RGBA", (5, 5)), Image.new("1", (1, 1), 1))
    assert clear == pytest.approx(white)


def test_the_spectrum_is_welchs(files, tmp_path):
    time = np.arange(700_001) / 22_050
    noise = np.random.default_rng(0).normal(0, 0.05, (len(time), 2))
    samples = noise + 0.4 * np.sin(2 * np.pi * np.outer(time, [440, 3000]))
    soundfile.write(tmp_path / "a.wav", samples, 22_050, "DOUBLE")
    found = mining.audio_features(files(["a.wav"]), path="file", folder=tmp_path)
    (row,) = found.to_arrow().to_pylist()
    hertz, power = signal.welch(samples, 22_050, nperseg=882, axis=0)
    shares = power.sum(axis=1) / power.sum()
    mels, top = 2595 * np.log10(1 + hertz / 700), 2595 * np.log10(1 + 16_000 / 700)
    bands = [np.interp(mels, np.linspace(0, top, 32), hat) @ shares for hat in np.eye(32)]
    assert family(row, "band") ** 2 == pytest.approx(bands)
    assert family(row, "up_to") == pytest.approx(np.cumsum(bands), abs=1e-6)
    assert row["centroid_hz"] == pytest.approx(shares @ hertz)
    assert row["spread_hz"] ** 2 == pytest.approx(np.cov(hertz, aweights=shares, ddof=0))
    assert row["rolloff_hz"] == pytest.approx(3000, abs=25)
    assert row["flatness"] == pytest.approx(np.exp(np.log(shares).mean()) / shares.mean())
    assert row["loudness"] == pytest.approx(samples.std(), rel=0.01)
    assert row["seconds"] == 700_001 / 22_050


def test_silence_and_a_click_have_finite_features(files, tmp_path):
    soundfile.write(tmp_path / "a.flac", np.zeros(8000), 8000)
    soundfile.write(tmp_path / "b.wav", [0.5], 8000)
    found = mining.audio_features(files(["a.flac", "b.wav"]), path="file", folder=tmp_path)
    assert np.isfinite(found.to_pandas().drop(columns="file")).all(axis=None) and len(found) == 2


def test_handwritten_digits_are_classified_from_their_features(files, tmp_path):
    digits = load_digits()
    for at, pixels in enumerate(digits.images[:600]):
        Image.fromarray((pixels * 15).astype(np.uint8)).save(tmp_path / f"{at}.png")
    q = files([f"{at}.png" for at in range(600)], digit=digits.target[:600])
    mining.image_features(q, path="file", folder=tmp_path, keep="digit").write(
        tmp_path / "f.parquet"
    )
    cube = olapkit.open(tmp_path / "f.parquet").cube()
    found = mining.classify(cube, target="digit", algorithm="svm", folds=3)
    assert dict(map(dict.values, found.to_arrow().to_pylist()))["accuracy"] > 0.95
    assert found.summary.splitlines()[0].endswith("colour_201 and 112 more.")


def test_pure_tones_are_clustered_by_pitch_with_the_default_scaling(files, cube_from, tmp_path):
    pitches = [200, 210, 220, 3000, 3100, 3200]
    for pitch in pitches:
        soundfile.write(tmp_path / f"{pitch}.wav", np.sin(np.arange(8000) * pitch / 1273) / 2, 8000)
    q = files([f"{pitch}.wav" for pitch in pitches])
    features = cube_from(mining.audio_features(q, path="file", folder=tmp_path).to_arrow())
    assert mining.cluster(features, k=2).to_arrow()["cluster"].to_pylist() == [0, 0, 0, 1, 1, 1]


def test_sounds_are_clustered_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, lines = np.random.default_rng(0), ["file,kind", "gone.wav,hum"]
    for at in range(12):
        hum = np.sin(np.arange(8000) * random.uniform(0.1, 0.11)) / 2
        soundfile.write(f"{at}.ogg", random.normal(0, 0.1, 8000) if at % 2 else hum, 16_000)
        lines.append(f"{at}.ogg,{'hiss' if at % 2 else 'hum'}")
    (tmp_path / "a.csv").write_text("\n".join(lines))
    first, second = (
        CliRunner().invoke(main, ["mine", *command.split()])
        for command in (
            "audio-features a.csv --path file --folder . --keep kind -o f.parquet",
            "cluster f.parquet --k 2 --labels kind --format json",
        )
    )
    assert first.exit_code == 0
    assert len({(each["kind"], each["cluster"]) for each in json.loads(second.stdout)}) == 2
    assert {each["cluster"] for each in json.loads(second.stdout)} == {0, 1}


def test_a_file_that_many_facts_share_is_one_row(cube_from, tmp_path):
    for name in ("red", "blue"):
        Image.new("RGB", (4, 4), name).save(tmp_path / f"{name}.png")
    paths = ["red.png", "blue.png", "red.png", None, None, "red.png"]
    q = cube_from({"file": paths, "tag": list("abaaac"), "price": range(6)})
    found = mining.image_features(q, path="file", folder=tmp_path, keep="tag")
    rows = found.to_arrow().select(["file", "tag"]).to_pydict()
    assert rows == {"file": ["red.png", "blue.png", "red.png"], "tag": ["a", "b", "c"]}
    assert "without a path: 2 rows" in found.summary
    assert not len(mining.image_features(q.where("price < 0"), path="file", folder=tmp_path))
