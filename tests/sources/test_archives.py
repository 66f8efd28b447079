import io
import zipfile

import pytest


def packed(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv.zip", "a;b\r\nx;1\r\n"), ("A.JSONL.ZIP", '{"a": "x", "b": 1}\n')],
)
def test_an_archive_of_one_file_reads_as_that_file(read, name, text):
    content = packed({"export/": "", "export/data": text, "__MACOSX/._data": "\0"})
    assert read.text(content, name=name).rows == [("x", "1")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv.zip", packed({"a.csv": "a\n1\n", "b.csv": "a\n2\n"}), "holds 2 files"),
        ("a.csv.zip", packed({"a.csv": "a\n1\n"})[:40], "Cannot read"),
        ("a.zip", packed({"a.csv": "a\n1\n"}), "does not tell its format"),
    ],
)
def test_other_archives_are_refused(read, name, content, cause):
    assert cause in read.refusal(content, name=name).cause
