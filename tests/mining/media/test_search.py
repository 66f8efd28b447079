"""Searches against scikit-learn, the index, and files that must not or cannot be read."""

import os
import shutil

import numpy as np
import pytest
import soundfile
from PIL import Image
from sklearn.datasets import load_sample_image
from sklearn.neighbors import NearestNeighbors

from olapkit import OlapError, mining
from olapkit.mining.media import images, index


@pytest.fixture(scope="module")
def tiles(tmp_path_factory, cube_from):
    """Pieces of two real photographs."""
    folder, rows = tmp_path_factory.mktemp("tiles"), []
    for photo in ("china", "flower"):
        pixels = load_sample_image(f"{photo}.jpg")
        for y, x in np.ndindex(6, 10):
            name = f"{photo}_{y}_{x}.png"
            Image.fromarray(pixels[y * 64 : y * 64 + 64, x * 64 : x * 64 + 64]).save(folder / name)
            rows.append((name, x, "Blue SKY above" if y < 3 else "skyline"))
    q = cube_from(dict(zip(("file", "x", "caption"), zip(*rows * 2, strict=True), strict=True)))
    return q, {"path": "file", "folder": folder}


def names(result):
    return result.to_arrow()["file"].to_pylist()


@pytest.mark.parametrize("features", [[], ["colour"], ["texture", "wavelet"]], ids=str)
def test_searches_equal_brute_force(tiles, features):
    q, where = tiles
    table = mining.image_features(q.by("file"), features=features, **where).to_pandas()
    table = table.set_index(table.columns[0])
    for like in ("china_2_3.png", "flower_4_4.png"):
        brute = NearestNeighbors(algorithm="brute").fit(table.values)
        (distances,), (order,) = brute.kneighbors([table.loc[like].values], 30)
        options = {"like": like, "features": features, **where}
        nearest = mining.similar_images(q, k=30, **options)
        assert names(nearest) == list(table.index[order])
        assert nearest.to_arrow()["distance"].to_pylist() == pytest.approx(distances, abs=1e-6)
        in_range = mining.similar_images(q, radius=distances[14:16].mean(), **options)
        assert names(in_range) == names(nearest)[:15]
        assert like in names(mining.similar_images(q, radius=0, **options))


def test_filters_and_keywords_come_before_the_nearest_are_chosen(tiles):
    q, where = tiles
    options = {"like": "china_4_4.png", **where}
    every = mining.similar_images(q, k=999, **options).to_arrow().to_pylist()
    expected = [
        each["file"]
        for each in every
        if each["x"] > 4 and "SKY" in each["caption"] and "flower" in each["file"]
    ]
    found = mining.similar_images(q.where("x > 4"), keywords=["sky", "Flower"], k=5, **options)
    assert len(every) == 120 and names(found) == expected[:5]
    assert not len(mining.similar_images(q, keywords="flower", text="caption", **options))
    assert not len(mining.similar_images(q, keywords="s.y (", **options))


def test_a_resized_copy_is_near_its_original(files, tmp_path):
    for name in ("china", "flower"):
        Image.fromarray(load_sample_image(f"{name}.jpg")).save(tmp_path / f"{name}.png")
    Image.open(tmp_path / "china.png").resize((200, 133)).save(tmp_path / "small.jpg")
    q = files(["flower.png", "china.png"])
    found = mining.similar_images(q, path="file", folder=tmp_path, like="small.jpg", radius=0.2)
    assert names(found) == ["china.png"]


def test_tones_are_ordered_by_pitch_whatever_their_volume_rate_and_format(files, tmp_path):
    tones = {"c.wav": (2000, 8000), "a.flac": (440, 48_000), "d.mp3": (6000, 44_100)}
    tones |= {"b.aiff": (900, 16_000), "like.wav": (440, 11_025)}
    for at, (name, (pitch, rate)) in enumerate(tones.items()):
        wave = np.sin(2 * np.pi * pitch * np.arange(rate // (at + 1)) / rate)
        soundfile.write(tmp_path / name, wave / (at + 2), rate)
    q = files(list(tones)[:4])
    found = mining.similar_sounds(q, path="file", folder=tmp_path, like=tmp_path / "like.wav")
    assert names(found) == ["a.flac", "b.aiff", "c.wav", "d.mp3"]
    table = mining.audio_features(files(tones), path="file", folder=tmp_path).to_pandas()
    points = np.hstack([table.filter(like="band_"), table.filter(like="up_to_") / 3])
    expected = np.sort(np.linalg.norm(points[:4] - points[4], axis=1))
    assert found.to_arrow()["distance"].to_pylist() == pytest.approx(expected)
    assert expected[0] < 0.02


@pytest.fixture
def shelf(tmp_path, monkeypatch):
    monkeypatch.setenv("OLAPKIT_CACHE_DIR", str(tmp_path / "cache"))
    (folder := tmp_path / "shelf").mkdir()
    for colour in ("red", "blue"):
        Image.new("RGB", (8, 8), colour).save(folder / f"{colour}.bmp")
    shutil.copy(folder / "red.bmp", tmp_path / "red.bmp")
    return folder


@pytest.mark.parametrize("settled", [-1, 10**12], ids=["old files", "young files"])
def test_the_index_is_used_and_follows_changes(files, shelf, monkeypatch, settled):
    monkeypatch.setattr(index, "_SETTLED_NS", settled)
    q, blue, decodings = files(["blue.bmp", "red.bmp"]), shelf / "blue.bmp", []
    thumbnail = images.thumbnail
    monkeypatch.setattr(images, "thumbnail", lambda file: decodings.append(1) or thumbnail(file))

    def search():
        decodings.clear()
        like = shelf.parent / "red.bmp"
        found = mining.similar_images(q, path="file", folder=shelf, like=like, radius=0.3)
        assert found.decoded == len(decodings) - 1
        return sorted(names(found)), found.decoded

    assert search() == (["red.bmp"], 2)
    assert search() == (["red.bmp"], 0)
    before = blue.stat()
    Image.new("RGB", (8, 8), (254, 0, 0)).save(blue)
    os.utime(blue, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert search() == (["blue.bmp", "red.bmp"], 1)
    blue.touch()
    assert search() == (["blue.bmp", "red.bmp"], 0)
    blue.unlink()
    assert search() == (["red.bmp"], 0)
    (kept,) = shelf.parent.glob("cache/media/*")
    kept.write_bytes(kept.read_bytes()[:-99] + b"\x01" * 99)
    assert search() == (["red.bmp"], 1)
    (shelf / "red.bmp").write_text("no image")
    with pytest.raises(OlapError, match=r"red\.bmp: not an image"):
        search()


def test_a_cache_that_cannot_be_written_is_noted(files, shelf, caplog):
    (shelf.parent / "cache").write_text("a file")
    assert len(mining.image_features(files(["red.bmp"]), path="file", folder=shelf)) == 1
    assert "OLAPKIT_CACHE_DIR" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_no_path_leads_outside_the_folder(files, shelf):
    outside = shelf.parent / "red.bmp"
    (twin := shelf.with_name("shelf2")).mkdir()
    shutil.copy(outside, twin)
    (shelf / "link.bmp").symlink_to(outside)
    (shelf / "door").symlink_to(twin)
    (shelf / "alias.bmp").symlink_to("blue.bmp")
    os.mkfifo(shelf / "pipe")
    refused = [outside, twin / "red.bmp", "../red.bmp", "..\\red.bmp", "../none.bmp", "link.bmp"]
    refused += ["door/red.bmp", "door/none.bmp", "x/../../red.bmp", "/red.bmp"]
    allowed = [shelf / "red.bmp", "./red.bmp", "../shelf/red.bmp", "alias.bmp"]
    q = files([*refused, *allowed, "pipe", "..", "a\0b"])
    found = mining.image_features(q, path="file", folder=shelf)
    reasons = dict(map(dict.values, found.unreadable.to_pylist()))
    assert names(found) == list(map(str, allowed))
    assert {reasons[str(each)] for each in refused} == {"outside the folder"}
    assert reasons["pipe"] == reasons[".."] == "not a file"


@pytest.mark.parametrize("paths", ["folder: .., like: red.bmp", "folder: ., like: ../red.bmp"])
def test_a_task_cannot_name_files_outside_its_own_folder(shelf, paths):
    (shelf / "a.csv").write_text("file,n\nred.bmp,1\n")
    task = f"data: {{warehouse: a.csv}}\nknowledge: {{method: similar_images, path: file, {paths}}}"
    (shelf / "task.yaml").write_text(task)
    with pytest.raises(OlapError) as caught:
        mining.run_task(shelf / "task.yaml")
    assert caught.value.code == "outside-folder"


def test_unreadable_images_are_named_and_counted(files, shelf, caplog):
    Image.fromarray(load_sample_image("china.jpg")).save(shelf / "cut.jpg")
    os.truncate(shelf / "cut.jpg", 5000)
    Image.new("1", (10_000, 10_000)).save(shelf / "large.png")
    (shelf / "huge.ppm").write_bytes(b"P5 100000 100000 255 ")
    Image.new("L", (4, 4)).save(shelf / "program.png", "EPS")
    (shelf / "empty.png").touch()
    expected = {
        "cut.jpg": "truncated",
        "large.png": "80,000,000 pixels",
        "huge.ppm": "80,000,000 pixels",
        "program.png": "not an image",
        "empty.png": "not an image",
        "gone.png": "no such file",
    }
    q = files(["red.bmp", *expected, "gone.png", ""])
    found = mining.image_features(q, path="file", folder=shelf)
    found.write(shelf / "features.csv")
    listed = mining.image_features(q, path="file", folder=shelf, unreadable=True).to_arrow()
    assert names(found) == ["red.bmp"] and len(listed) == 6
    assert all(expected[path] in why for path, why in map(dict.values, listed.to_pylist()))
    for told in (found.summary, caplog.text):
        assert all(words in told for words in ("6 files", "1 row", *expected))


def test_unreadable_sounds_are_named(files, shelf):
    soundfile.write(shelf / "good.flac", np.zeros(999), 8000)
    header = bytearray((shelf / "good.flac").read_bytes())
    header[22:26] = b"\xff" * 4  # the count of samples
    (shelf / "long.flac").write_bytes(header)
    soundfile.write(shelf / "empty.wav", [], 8000)
    soundfile.write(shelf / "nan.wav", [np.nan] * 999, 8000, "FLOAT")
    soundfile.write(shelf / "slow.wav", [0.1] * 9, 1)
    (shelf / "bare.raw").write_bytes(bytes(99))
    expected = {"long.flac": "700,000,000", "empty.wav": "no samples", "nan.wav": "not finite"}
    expected |= {"slow.wav": "1 hz", "red.bmp": "not a sound", "bare.raw": "not a sound"}
    found = mining.audio_features(files(["good.flac", *expected]), path="file", folder=shelf)
    reasons = dict(map(dict.values, found.unreadable.to_pylist()))
    assert names(found) == ["good.flac"]
    assert all(words in reasons[path].lower() for path, words in expected.items())
