"""Text files are read however they were saved, and written whole."""

import gzip

import pytest

from cpmlc.errors import InputError, LimitError
from cpmlc.files.output import whole_file
from cpmlc.files.text import decoding, open_text, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_encodings_and_line_ends(tmp_path, encoding, pack):
    (tmp_path / "a").write_bytes(pack("café – “x”\r\nand more text\r".encode(encoding)))
    assert read_text(tmp_path / "a") == "café – “x”\nand more text\n"


def test_an_absent_file_suggests_the_nearest(tmp_path):
    (tmp_path / "pets.rules").touch()
    with pytest.raises(InputError, match=r"Did you mean 'pets\.rules'"):
        read_text(tmp_path / "pet.rules")


def test_the_limit_counts_unpacked_bytes(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a" * 100_000))
    with pytest.raises(LimitError), open_text(tmp_path / "a.gz", limit=1000) as text:
        text.read()


def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with whole_file(link) as file:
        file.write("new")
        file.flush()
        assert target.read_text() == ""
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("lines", [0, 16_383, 20_000])
@pytest.mark.parametrize(
    "end", ["1\t¬a\t0.25\n", "café\nµ -> 0.25\n", "caf" + "é" * 70_000], ids=range(3)
)
def test_an_accent_may_come_late_or_between_blocks(tmp_path, encoding, lines, end):
    (tmp_path / "a").write_bytes(("a,1\n" * lines + end + "\n").encode(encoding))
    with decoding() as notes:
        assert read_text(tmp_path / "a") == "a,1\n" * lines + end + "\n"
    assert [encoding in note for note in notes] == [True] * (encoding != "utf-8")


def test_a_stated_encoding_is_for_the_files_that_are_not_utf_8(tmp_path):
    for encoding in "cp1251", "utf-8":
        (tmp_path / encoding).write_bytes("кошка,1\n".encode(encoding))
    with decoding("windows-1251") as notes:
        assert read_text(tmp_path / "cp1251") == read_text(tmp_path / "utf-8") == "кошка,1\n"
    assert notes == [f"{tmp_path / 'cp1251'}: Read as windows-1251 text."]
    with decoding() as notes:
        read_text(tmp_path / "cp1251")
    assert "Read as cp1252 text. If it is not, name its encoding" in notes[0]
    with pytest.raises(InputError, match="no encoding 'hex'"), decoding("hex"):
        pass


def test_bytes_that_break_the_encoding_are_refused_by_line(tmp_path):
    (tmp_path / "a").write_bytes("é\n".encode() + b"a\n" * 99_998 + b"\xe9\n")
    with pytest.raises(InputError, match="line 100000: this is not utf-8 text"):
        read_text(tmp_path / "a")
