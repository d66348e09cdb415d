"""Flip a byte on disk after a process has read and verified it, and then rewrite the index."""

import os
import shutil
from collections import Counter
from contextlib import nullcontext, suppress
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from hashdb import CorruptIndexError, HashIndex
from hashdb.store.blocks import FRAME_BYTES, unframe
from hashdb.store.snapshot import View
from tools import workload
from tools.soak.harness import BrokenPromise, as_if_large, require_one_of
from tools.workload import make_write, writes

REWRITES = (*workload.SHARES, "backup")


def damage_before_rewrites(
    folder: Path, times: int, rows: int, seed: int, rich: bool = False
) -> Counter[str]:
    """Count how often the damage is reported afterwards, and how often its bytes were dropped.

    What must never happen is an index that passes its check and has other rows than it should.
    """
    rng, tally = np.random.default_rng(seed), Counter[str]()
    contents = workload.create(folder / "sound", rows, rich)
    for kind in islice(cycle(REWRITES), times):
        with HashIndex.open(folder / "sound") as index, as_if_large():
            step = next(writes(contents, int(rng.integers(1 << 60)), rows))
            step.run(index)
        contents, path = step.after, shutil.copytree(folder / "sound", folder / "work/index")
        allowed = [contents]
        with HashIndex.open(path) as index:
            require_one_of(index, allowed)
            key = _flip(index, rng)
            with suppress(CorruptIndexError), as_if_large() if rng.integers(2) else nullcontext():
                if kind == "backup":
                    index.backup(path.with_name("copy"))
                    path = path.with_name("copy")
                else:
                    write = make_write(kind, contents, int(rows ** rng.random()), rng)
                    allowed.append(write.after)
                    write.run(index)
        try:
            with HashIndex.open(path) as index:
                require_one_of(index, allowed)
            tally["dropped"] += 1
        except CorruptIndexError as error:
            if "checksum" not in str(error):
                raise BrokenPromise(f"{kind} copied the damage in {key} on: {error}") from None
            tally["reported"] += 1
        except BrokenPromise as error:
            raise BrokenPromise(f"{kind} hid the damage in {key}: {error}") from None
        shutil.rmtree(folder / "work")
    return tally


def _flip(index: HashIndex, rng: np.random.Generator) -> str:
    """Flip a bit in the payload of a random block, and return the block's name."""

    def choose(view: View) -> tuple[str, bytes, int]:
        blocks = [(bytes(key), bytes(value)) for key, value in view.txn.cursor()]
        blocks = [block for block in blocks if len(block[1]) > FRAME_BYTES]
        key, value = blocks[rng.integers(len(blocks))]
        names = {series.number: name for name, series in view.header.series.items()}
        name = names.get(int.from_bytes(key[:8]), repr(key))
        return name, value, len(unframe(key, value, name))

    name, value, n_bytes = index._database.read(choose)
    offset, mask = FRAME_BYTES + int(rng.integers(max(n_bytes, 1))), 1 << int(rng.integers(8))
    data, start = (index.path / "data.mdb").read_bytes(), 0
    with (index.path / "data.mdb").open("r+b") as file:
        while (start := data.find(value, start + 1)) > 0:  # free pages may hold older copies
            os.pwrite(file.fileno(), bytes([value[offset] ^ mask]), start + offset)
    return name
