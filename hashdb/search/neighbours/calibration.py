"""A part measures its own recall, so that a caller can ask for one.

Some of its rows serve as queries, and exact search gives their true neighbours. A query ignores its
own row and any close copies of it, which new queries would not have.

From a careless setting, the reach or the margin is raised: whichever last gained most for its work.
The patience follows the recall so far. The settings and their recalls form the part's *ladder*.
"""

from collections.abc import Callable

import numpy as np

from hashdb.search.neighbours.principal import Arrays
from hashdb.search.neighbours.searcher import Setting
from hashdb.search.neighbours.state import CALIBRATED_K

K = CALIBRATED_K
REACH, MARGIN, PATIENCE, WORK, RECALL, ASSURED = range(6)  # the columns of a ladder

_TRUTH = 96  # true neighbours that are noted for a query
_SHARED = 3  # queries that may have one neighbour in common by chance
_OCTAVES = 6  # see `_questions`
_QUERIES = 128, 512  # at least and at most; else one for every 32 rows
_FIRST = Setting(-0.12, 0.5, 1, 0)
_REACH_STEP, _MARGIN_STEP = 0.05, 0.25
_MOST_REACH, _MOST_MARGIN = 100, 8
_PATIENCE, _LEAST_MARGIN = 0.8, 0.29  # for each factor e by which the misses are to shrink
_ENOUGH, _MOST_RUNGS = 0.995, 50
_WORK_GROWTH = 0.3  # from one reach to the next
_STEP_WORK = 1e8  # in about nanoseconds

type Trial = Callable[
    [Setting | None, np.ndarray, int, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]
]
"""`trial(setting, queries, k, floors)` gives the hits' slots and costs, and each query's work."""


def query_count(n_slots: int) -> int:
    """How many of a part's rows should serve as queries."""
    return min(int(np.clip(n_slots // 32, *_QUERIES)), n_slots)


def setting_for(ladder: np.ndarray, recall: float) -> Setting | None:
    """The cheapest setting that is assured of this recall, or None if only exact search is."""
    point = _climb(ladder, recall)
    if point is None:
        return None
    # Queries like the data may need little margin and no patience, but others do.
    point[MARGIN] = max(point[MARGIN], -_LEAST_MARGIN * np.log(1 - recall))
    point[PATIENCE] = max(point[PATIENCE], -_PATIENCE * np.log(1 - recall))
    return Setting(*point[: WORK + 1].tolist())


def measured_recall(ladder: np.ndarray, recall: float) -> float:
    """What the part's own rows found at the setting for this recall."""
    point = _climb(ladder, recall)
    return 1.0 if point is None else float(point[RECALL])


def _climb(ladder: np.ndarray, recall: float) -> np.ndarray | None:
    reaching = np.flatnonzero(ladder[:, ASSURED] >= recall)
    if recall >= 1 or not len(reaching):
        return None
    if not reaching[0]:
        return ladder[0].copy()
    below, above = ladder[reaching[0] - 1 : reaching[0] + 1]
    point = below + (above - below) * (recall - below[ASSURED]) / (above - below)[ASSURED]
    point[PATIENCE] = above[PATIENCE]  # it acts in whole cells, so a value between may gain nothing
    return point


class Calibrator:
    """Works in short steps on a dict of arrays, as `Builder` does.

    The dict starts with some of the part's vectors as `queries`, and their `own_slots`.
    `gone` marks the slots that have ceased to exist.
    """

    def __init__(
        self, state: Arrays, gone: np.ndarray, least_floor: float, row_work: int, trial: Trial
    ) -> None:
        self.state, self._gone, self._least_floor, self._trial = state, gone, least_floor, trial
        self._flat_work = len(gone) * row_work
        if "ladder" not in state:
            state["ladder"] = np.empty((0, 6))
            state["truth"], state["truth_slots"] = (
                np.empty((0, _TRUTH)),
                np.empty((0, _TRUTH), np.int64),
            )
            state["setting"], state["outcomes"] = np.array(_FIRST), np.empty((0, 2))
            # For the reach and the margin: its step, and what it last gained for its work.
            state["steps"], state["gains"] = (
                np.array([_REACH_STEP, _MARGIN_STEP]),
                np.full(2, np.inf),
            )

    def step(self) -> bool:
        """Do a little of the work, and say whether the ladder is complete."""
        state = self.state
        queries, known = state["queries"], len(state["truth"])
        if known < len(queries):
            unknown = queries[known : known + max(int(3 * _STEP_WORK / self._flat_work), 8)]
            slots, costs, _ = self._trial(
                None, unknown, _TRUTH, np.full(len(unknown), self._least_floor)
            )
            state["truth"] = np.concatenate([state["truth"], costs])
            state["truth_slots"] = np.concatenate([state["truth_slots"], slots])
            return False
        asked, floors, kth, n_wanted = self._questions()
        if 4 * len(asked) < len(queries):  # too few rows differ to tell, so searches will be exact
            return True
        setting, done = Setting(*state["setting"]), len(state["outcomes"])
        some = slice(done, done + max(int(_STEP_WORK / max(2 * setting.work, 5e4)), 8))
        _, costs, work = self._trial(setting, queries[asked[some]], K, floors[some])
        found = np.column_stack([(costs <= kth[some, None]).mean(axis=1), work])
        state["outcomes"] = np.concatenate([state["outcomes"], found])
        if len(state["outcomes"]) < len(asked):
            return False
        (recalls, work), state["outcomes"] = state["outcomes"].T, np.empty((0, 2))
        # A standard error is taken off, with one miss imagined so that few queries assure little.
        # Where all queries have the same few neighbours, those limit what can be known.
        misses = (1 - recalls.mean()) * n_wanted
        error = max(recalls.std() / np.sqrt(len(recalls)), np.sqrt(misses + 1) / n_wanted)
        rung = [*setting[:WORK], work.mean(), recalls.mean(), recalls.mean() - error]
        state["ladder"] = np.vstack([state["ladder"], rung])
        return not self._raise_setting()

    def _questions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """The queries that can be judged, their floors and k-th costs, and how many rows they want.

        Costs rise about evenly each time that the rank doubles. Going back from the furthest known
        neighbour at that rate gives the cost of an ordinary nearest one. A nearer row is a copy,
        unless many queries share it. Where most do, half the queries ask for rows further down.
        """
        state = self.state
        costs = np.where(self._gone[state["truth_slots"]], np.inf, state["truth"])
        asked = np.flatnonzero(np.isfinite(costs).sum(axis=1) > K)
        order = np.argsort(costs[asked], axis=1, kind="stable")
        truth = np.take_along_axis(costs[asked], order, axis=1)
        slots = np.take_along_axis(state["truth_slots"][asked], order, axis=1)
        each, last = np.arange(len(asked)), np.isfinite(truth).sum(axis=1) - 1
        furthest, middle = truth[each, last], truth[each, last // 2]
        ordinary = np.where(middle < furthest, furthest - _OCTAVES * (furthest - middle), -np.inf)
        is_shared = np.bincount(slots[:, 0], minlength=1)[slots[:, 0]] > _SHARED
        floors = np.where(is_shared, self._least_floor, np.maximum(ordinary, self._least_floor))
        if self._least_floor == -np.inf:  # a query's own row is then among its neighbours
            has_own = (slots[:, :K] == state["own_slots"][asked, None]).any(axis=1)
            floors = np.where(has_own, np.maximum(floors, truth[:, 0]), -np.inf)
        if _SHARED * len(np.unique(slots[:, :K])) < min(slots[:, :K].size, len(self._gone)):
            floors[::2] = truth[each, each % (last - K + 1)][::2]
        first = (truth <= floors[:, None]).sum(axis=1)
        judged = np.flatnonzero(first + K - 1 <= last)
        wanted = slots[judged[:, None], first[judged, None] + np.arange(K)]
        kth = truth[judged, first[judged] + K - 1]
        return asked[judged], floors[judged], kth, len(np.unique(wanted))

    def _raise_setting(self) -> bool:
        """Choose the next setting to try, and say whether there is one."""
        state = self.state
        ladder, steps, gains = state["ladder"], state["steps"], state["gains"]
        rung = ladder[-1]
        is_open = rung[:PATIENCE] < (_MOST_REACH, _MOST_MARGIN)
        is_done = rung[ASSURED] >= _ENOUGH or rung[WORK] > self._flat_work
        if is_done or len(ladder) == _MOST_RUNGS or not is_open.any():
            return False
        if len(ladder) > 1:
            before = ladder[-2]
            raised = MARGIN if rung[MARGIN] > before[MARGIN] else REACH
            growth = max(rung[WORK] / before[WORK] - 1, 1e-3)
            gain = max(rung[ASSURED] - before[ASSURED], 0) / (1 - before[ASSURED])
            gains[raised] = (gain + 0.005) / (growth + 0.02)
            gains[1 - raised] *= 1.15  # so that neither waits for ever
            if raised == REACH:
                steps[REACH] *= np.clip(_WORK_GROWTH / growth, 0.5, 2)
        raised = int(np.where(is_open, gains, -1).argmax())
        state["setting"] = setting = rung[: WORK + 1].copy()
        setting[raised] += steps[raised]
        setting[PATIENCE] = max(setting[PATIENCE], -_PATIENCE * np.log(1 - rung[ASSURED]))
        return True
