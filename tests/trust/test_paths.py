"""A file that is replaced is whole, old or new, and no draft stays behind."""

import os
import signal
import stat

import pytest

from hashdb.data.paths import replacing, scratch_folder
from tests.trust.support import in_child


def test_a_replacement_keeps_permissions_and_follows_a_link(tmp_path):
    (tmp_path / "file").write_text("old")
    (tmp_path / "file").chmod(0o600)
    (tmp_path / "link").symlink_to("file")
    with replacing(tmp_path / "link") as draft:
        draft.write_text("new")
        assert (tmp_path / "file").read_text() == "old"
    assert (tmp_path / "file").read_text() == "new" and (tmp_path / "link").is_symlink()
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o600


def test_an_error_or_a_kill_leaves_the_old_file_and_the_next_write_clears_up(tmp_path):
    def write(ending):
        with replacing(tmp_path / "file") as draft:
            draft.write_text("half")
            ending()

    (tmp_path / "file").write_text("old")
    assert in_child(write, lambda: os.kill(os.getpid(), signal.SIGKILL)) == signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == 2
    with pytest.raises(ZeroDivisionError):
        write(lambda: 1 / 0)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_error_names_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError) as caught, replacing(tmp_path / "absent/file"):
        pass
    assert caught.value.filename == str(tmp_path / "absent/file")


def test_a_scratch_folder_in_use_is_not_taken_for_a_leftover(tmp_path):
    with scratch_folder(tmp_path / "file") as first, scratch_folder(tmp_path / "file") as second:
        assert sorted(tmp_path.iterdir()) == sorted([first, second])
