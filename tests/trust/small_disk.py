"""A file system of 4 MiB that exists only inside one child process. Linux only."""

import ctypes
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.trust.support import in_child

_NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x20000
_REMOUNT_READ_ONLY = 32 | 1


class SmallDisk:
    def __init__(self, path):
        self.path, self._libc = path, ctypes.CDLL(None, use_errno=True)
        user, group = os.getuid(), os.getgid()
        self._call("unshare", _NEW_USER_AND_MOUNT_NAMESPACES)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        self._mount(0)

    def make_read_only(self):
        self._mount(_REMOUNT_READ_ONLY)

    def _mount(self, flags):
        self._call("mount", b"none", bytes(self.path), b"tmpfs", ctypes.c_ulong(flags), b"size=4m")

    def _call(self, name, *arguments):
        if getattr(self._libc, name)(*arguments):
            raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def on_small_disk(parent, test):
    """Run `test(disk)` in a child. Skips where the system allows no private mounts."""

    def run():
        try:
            disk = SmallDisk(parent / "disk")
        except OSError as error:
            return str(error)
        return test(disk)

    (parent / "disk").mkdir()
    refusal = in_child(run) if sys.platform == "linux" else sys.platform
    if isinstance(refusal, str):
        pytest.skip(f"no private file system here ({refusal})")
    assert refusal is None


def fill(folder, spare=0):
    """Take all but `spare` bytes of a small disk, with a file that is returned."""
    assert folder.is_mount() and shutil.disk_usage(folder).total <= 4 << 20
    filler = folder / "filler"
    filler.unlink(missing_ok=True)
    filler.write_bytes(bytes(shutil.disk_usage(folder).free - spare))
    return filler
