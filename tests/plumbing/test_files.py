"""Text is read however it was saved, and a file is replaced whole or not at all."""

import codecs
import os
import stat

import pytest

from tracepolicy.store.privacy import read_secret
from tracepolicy.support.files import decode_text, replacing

TEXT = "name: Zoë\r\n"


@pytest.mark.parametrize("ending", ["", "\x1a", "\0\0\0", "\x1a\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (b"", "utf-16-le"),
        (b"", "utf-16-be"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
        (codecs.BOM_UTF32_BE, "utf-32-be"),
    ],
)
def test_text_is_the_same_however_it_was_saved(mark, encoding, ending):
    assert decode_text(mark + (TEXT + ending).encode(encoding)) == TEXT


def test_a_legacy_encoding_is_not_guessed():
    with pytest.raises(UnicodeDecodeError):
        decode_text(TEXT.encode("cp1252"))
    assert decode_text(TEXT.encode("cp1252"), "replace") == "name: Zo\ufffd\r\n"


@pytest.mark.parametrize(("raw", "key"), [(b"\0abc\x99e", "\0abc\\x99e"), (b"a\0bc\x99e", "a\0bc\\x99e")])
def test_a_key_of_random_bytes_is_not_taken_for_utf16(tmp_path, raw, key):
    (tmp_path / "key").write_bytes(raw)
    assert read_secret(tmp_path / "key") == key


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    (file := tmp_path / "flags.json").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(file) as draft:
        draft.write_text("half")
        raise OSError("the disk is full")
    assert (file.read_text(), list(tmp_path.iterdir())) == ("old", [file])


def test_a_file_keeps_its_permissions_and_its_link(tmp_path):
    (file := tmp_path / "flags.json").write_text("old")
    file.chmod(0o640)
    (link := tmp_path / "link").symlink_to(file)
    with replacing(link) as draft:
        draft.write_text("new")
        assert (file.read_text(), stat.S_IMODE(draft.stat().st_mode)) == ("old", 0o600)
    assert (link.is_symlink(), file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (True, "new", 0o640)


@pytest.mark.parametrize(("mode", "expected"), [(0o666, 0o644), (0o600, 0o600)])
def test_a_new_file_gets_its_mode_less_the_umask(tmp_path, mode, expected):
    before = os.umask(0o022)
    try:
        with replacing(tmp_path / "new", mode) as draft:
            draft.write_text("new")
    finally:
        os.umask(before)
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == expected
