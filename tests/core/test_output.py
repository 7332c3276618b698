"""Files and progress."""

import errno
import itertools

import pytest

from certify._core import progress
from certify._core.saving import Output, replacing, write_text


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.json"
    write_text(path, "old", Output.KEPT)
    with pytest.raises(KeyboardInterrupt), replacing(path, Output.KEPT) as scratch:
        scratch.write_text("half of the n")
        raise KeyboardInterrupt
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_full_disk_is_reported_under_the_users_own_name(tmp_path):
    with pytest.raises(OSError, match=r"No space.*result\.json"), replacing(tmp_path / "result.json"):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "result.json"
    path.touch(0o600)
    write_text(path, "new")
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_place_that_cannot_take_a_file_is_named(tmp_path):
    with pytest.raises(OSError, match="there is no folder"):
        write_text(tmp_path / "missing" / "result.json", "")
    with pytest.raises(OSError, match="not a regular file"):
        write_text(tmp_path, "")


@pytest.mark.parametrize(("asked", "shown"), [(True, True), (False, False), (None, False)])
def test_progress_shows_off_a_terminal_only_when_asked(asked, shown, capsys, monkeypatch):
    monkeypatch.setattr("tqdm.std.time", itertools.count().__next__)
    with progress.progress_display(asked)("Scanning") as advance:
        advance(0.25)
    printed = capsys.readouterr()
    assert ("25%, 00:" in printed.err, printed.out) == (shown, "")
