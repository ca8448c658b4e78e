"""Text files are read however they were saved, and written whole."""

import gzip

import pytest

from cpmlc.errors import InputError, LimitError
from cpmlc.files.output import whole_file
from cpmlc.files.text import open_text, read_text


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
