"""Build a part in short steps, so that the work can be spread over many writes.

All that a build knows between two steps is a dict of arrays, which the caller may store. The part's
blocks are its sketches, then its cells, and last its head: the arrays that `Cells` reads.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgpack
import numpy as np

from hashdb.data.records import block_items, record_bytes, to_records
from hashdb.kernels.planes import TILE_ROWS, parts
from hashdb.kernels.threads import map_threads
from hashdb.search.neighbours.centres import CHOICES, add_points, choose_centres, move_centres
from hashdb.search.neighbours.filling import EMPTY, list_members, pack_choices, write_cell
from hashdb.search.neighbours.layout import cell_bytes
from hashdb.search.neighbours.principal import Arrays, Space, fit_space, sample_size
from hashdb.search.neighbours.products import Matrix

SPACE, CENTRES, CHOOSING, FILLING, BUILT = range(5)

_STEP_VALUES = 1 << 21  # of vectors, for each thread in one step
_ROUNDS = (8, 8, 12, 12, 16, 16, 24, 32, 48, 64)  # of k-means: rows drawn for each centre
_FINAL_ROUNDS = 2  # which move no centre to another cluster
_MEMORY = 0.4  # the weight that a round leaves to the rows of earlier ones
_OWN_ROWS = 160, 320  # of a cell, on average; more where the cells would outweigh the vectors
_CELLS_SHARE = 0.13
_HEAD = (
    "normalises",
    "scale",
    "mean",
    "basis",
    "basis_scales",
    "centres",
    "centre_scales",
    "radii",
)


class Shape(NamedTuple):
    """What decides the sizes of a part's blocks."""

    n_slots: int
    n_features: int
    vector_type: str

    @property
    def sketch_bytes(self) -> int:
        """0 if the kept vectors are short enough to need no sketches."""
        is_long = self.vector_type == "float32" and self.n_features > 64
        return record_bytes("int8", self.n_features) if is_long else 0

    @property
    def sketch_blocks(self) -> int:
        return parts(self.n_slots, block_items(self.sketch_bytes)) if self.sketch_bytes else 0


def pack(arrays: Arrays) -> bytes:
    """Arrays as a msgpack map from each name to its array's type, shape and bytes.

    `np.savez` would turn a Ctrl-C into an error about its zip file.
    """
    return msgpack.packb(
        {name: (array.dtype.str, array.shape, array.tobytes()) for name, array in arrays.items()}
    )


def unpack(data: bytes) -> Arrays:
    """The arrays that `pack` was given."""
    return {
        name: np.frombuffer(values, dtype).reshape(shape).copy()
        for name, (dtype, shape, values) in msgpack.unpackb(data).items()
    }


class Builder:
    """`read(slots)` gives float32 vectors, and `put(block, payload)` stores one of the blocks."""

    def __init__(
        self,
        state: Arrays,
        shape: Shape,
        normalises: bool,
        read: Callable[[np.ndarray], np.ndarray],
        put: Callable[[int, np.ndarray], None],
        threads: int,
    ) -> None:
        self.state, self._shape, self._normalises = state, shape, normalises
        self._read, self._put, self._threads = read, put, threads
        self._position = state.setdefault("position", np.zeros(3, np.int64))  # stage, round, done
        self._space = Space(state) if "basis" in state else None
        self._task_rows = max(_STEP_VALUES // max(shape.n_features, 256), TILE_ROWS) // 4

    @property
    def stage(self) -> int:
        return int(self._position[0])

    def step(self) -> None:
        """Do a little of the work. The part is whole once `stage` is BUILT."""
        stages = (self._fit_space, self._move_centres, self._choose_cells, self._write_cells)
        if stages[self.stage]():
            self._position[:] = self.stage + 1, 0, 0

    def head(self) -> Arrays:
        """The arrays of the finished part's head."""
        return {name: self.state[name] for name in _HEAD}

    def _fit_space(self) -> bool:
        n_slots, n_features, _ = self._shape
        rng = np.random.default_rng(0)
        sample = self._read(rng.choice(n_slots, sample_size(n_slots, n_features), replace=False))
        self.state |= fit_space(sample, self._normalises, rng)
        self._space = Space(self.state)
        affordable = cell_bytes(self._space.n_planes) / (_CELLS_SHARE * 4 * n_features)
        n_centres = parts(n_slots, int(np.clip(affordable, *_OWN_ROWS)))
        means = self._space.put(self._read(rng.choice(n_slots, n_centres, replace=False))).projected
        self.state |= {"means": means, "sums": np.zeros_like(means), "examples": means.copy()}
        self.state["counts"] = np.zeros(n_centres, np.float32)
        return True

    def _move_centres(self) -> bool:
        """One part of a round of k-means on rows drawn at random."""
        state, (_, number, done) = self.state, self._position
        wanted = _ROUNDS[number] * len(state["means"])
        count = min(wanted - done, 4 * self._task_rows * self._threads)
        order = np.random.default_rng(number).integers(self._shape.n_slots, size=done + count)
        matrix = Matrix.near(state["means"])

        def assign(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            points = self._project(slots)[1]
            return points, choose_centres(state["means"], points, 1, matrix)[0][:, 0].copy()

        tallies = state["sums"], state["counts"], state["examples"]
        for points, chosen in self._in_tasks(assign, order[done:], self._task_rows):
            add_points(points, chosen, *tallies)
        self._position[2] += count
        if done + count < wanted:
            return False
        move_centres(state["means"], *tallies, number < len(_ROUNDS) - _FINAL_ROUNDS)
        state["sums"] *= _MEMORY
        state["counts"] *= _MEMORY
        self._position[1:] = number + 1, 0
        if number + 1 < len(_ROUNDS):
            return False
        matrix = Matrix.near(state["means"])
        for name in ("means", "sums", "counts", "examples"):
            del state[name]
        state |= {"centres": matrix.values, "centre_scales": matrix.scales}
        state["choices"] = np.zeros(
            (self._shape.n_slots, min(CHOICES, len(matrix.values))), np.uint32
        )
        return True

    def _choose_cells(self) -> bool:
        """Store some rows' sketches, and note the centres that they may be filed under."""
        state, start, shape = self.state, int(self._position[2]), self._shape
        matrix, block_rows = (
            Matrix(state["centres"], state["centre_scales"]),
            block_items(shape.sketch_bytes or 64),
        )
        centres, task_rows = matrix.rows(), parts(self._task_rows, block_rows) * block_rows
        stop = min(start + 4 * task_rows * self._threads, shape.n_slots)

        def choose(slots: np.ndarray) -> list[np.ndarray]:
            placed, projected, size, _ = self._project(slots)
            found = choose_centres(centres, projected, state["choices"].shape[1], matrix)
            state["choices"][slots] = pack_choices(*found)
            if not shape.sketch_bytes:
                return []
            sketches = to_records(placed, "int8")
            sketches[np.isnan(size), :8] = np.full(2, np.nan, np.float32).view(np.uint8)
            return np.split(sketches, range(block_rows, len(slots), block_rows))

        tasks = self._in_tasks(choose, np.arange(start, stop), task_rows)
        for block, sketches in enumerate(
            (one for task in tasks for one in task), start // block_rows
        ):
            self._put(block, sketches)
        self._position[2] = stop
        if stop < shape.n_slots:
            return False
        state["members"], centre_of, state["n_own"] = list_members(state.pop("choices"))
        state["centres"], state["centre_scales"] = (
            matrix.values[centre_of],
            matrix.scales[centre_of],
        )
        state["radii"] = np.zeros((2, len(centre_of)), np.float32)
        return True

    def _write_cells(self) -> bool:
        state, start = self.state, int(self._position[2])
        block_cells = block_items(cell_bytes(state["centres"].shape[1]))
        n_blocks = parts(4 * self._task_rows * self._threads, block_cells * TILE_ROWS)
        stop = min(start + n_blocks * block_cells, len(state["members"]))

        def write(cells: np.ndarray) -> np.ndarray:
            written = []
            for cell in cells:
                slots = state["members"][cell][state["members"][cell] != EMPTY]
                _, projected, _, outside = self._project(slots)
                centre = state["centres"][cell], float(state["centre_scales"][cell])
                data, distances = write_cell(slots, projected, outside, *centre)
                own = distances[: state["n_own"][cell]]
                state["radii"][:, cell] = own.min(), own.max()
                written.append(data)
            return np.concatenate(written)

        first = self._shape.sketch_blocks + start // block_cells
        for block, data in enumerate(
            self._in_tasks(write, np.arange(start, stop), block_cells), first
        ):
            self._put(block, data)
        self._position[2] = stop
        return stop == len(state["members"])

    def _project(self, slots: np.ndarray) -> tuple[np.ndarray, ...]:
        assert self._space is not None
        return self._space.put(self._read(slots))

    def _in_tasks[T](
        self, work: Callable[[np.ndarray], T], items: np.ndarray, size: int
    ) -> list[T]:
        return map_threads(work, np.split(items, range(size, len(items), size)), self._threads)
