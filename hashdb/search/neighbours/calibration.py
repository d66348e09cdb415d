"""A part measures its own recall, so that a caller can ask for one.

Some of its rows serve as queries, and exact search gives their true neighbours. Each is asked
twice: without itself, and without its nearest rows too. The second stands for queries that are
less like the data, for filters and deletes, and for data in which each row has close copies.

From a careless setting, one of its two numbers is raised at a time: the one that last gained most
for its work. The settings and their recalls form the part's *ladder*.
"""

from collections.abc import Callable

import numpy as np

from hashdb.search.neighbours.principal import Arrays
from hashdb.search.neighbours.searcher import Setting

K = 10
COSINE, MARGIN, WORK, RECALL, ASSURED = range(5)  # the columns of a ladder

_HOLE, _TRUTH = 48, 80  # nearest rows that the second asking leaves out; true ones that are noted
_QUERIES = 128, 512
_FIRST = Setting(0.1, 0.3, 0)
_COSINE_STEP, _MARGIN_STEP = 0.03, 0.25
_MOST_MARGIN = 8
_ENOUGH, _MOST_RUNGS = 0.997, 60
_STEP_WORK = 1e8  # in about nanoseconds

type Trial = Callable[
    [Setting | None, np.ndarray, int, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]
]
"""`trial(setting, queries, k, floors)` gives the hits' slots and costs, and each query's work."""


def query_count(n_slots: int) -> int:
    """How many of a part's rows should serve as queries."""
    return min(int(np.clip(n_slots // 64, *_QUERIES)), n_slots)


def setting_for(ladder: np.ndarray, recall: float) -> Setting | None:
    """The cheapest setting that is assured of this recall, or None if only exact search is."""
    point = _climb(ladder, recall)
    return None if point is None else Setting(*point[: WORK + 1].tolist())


def measured_recall(ladder: np.ndarray, recall: float) -> float:
    """What the part's own rows found at the setting for this recall."""
    point = _climb(ladder, recall)
    return 1.0 if point is None else float(point[RECALL])


def _climb(ladder: np.ndarray, recall: float) -> np.ndarray | None:
    reaching = np.flatnonzero(ladder[:, ASSURED] >= recall)
    if recall >= 1 or not len(reaching):
        return None
    if not reaching[0]:
        return ladder[0]
    below, above = ladder[reaching[0] - 1 : reaching[0] + 1]
    return below + (above - below) * (recall - below[ASSURED]) / (above - below)[ASSURED]


class Calibrator:
    """Works in short steps on a dict of arrays, as `Builder` does.

    The dict starts with some of the part's vectors as `queries`.
    `gone` marks the slots that have ceased to exist.
    """

    def __init__(
        self, state: Arrays, gone: np.ndarray, least_floor: float, row_work: int, trial: Trial
    ) -> None:
        self.state, self._gone, self._least_floor, self._trial = state, gone, least_floor, trial
        self._flat_work = len(gone) * row_work
        if "ladder" not in state:
            state["ladder"] = np.empty((0, 5))
            state["truth"], state["truth_slots"] = (
                np.empty((0, _TRUTH)),
                np.empty((0, _TRUTH), np.int64),
            )
            state["setting"], state["outcomes"] = np.array(_FIRST), np.empty((0, 2))
            # For the cosine and the margin: its step, and what it last gained for its work.
            state["steps"], state["gains"] = (
                np.array([_COSINE_STEP, _MARGIN_STEP]),
                np.full(2, np.inf),
            )

    def step(self) -> bool:
        """Do a little of the work, and say whether the ladder is complete."""
        state = self.state
        queries, known = state["queries"], len(state["truth"])
        if known < len(queries):
            some = queries[known : known + max(int(3 * _STEP_WORK / self._flat_work), 8)]
            slots, costs, _ = self._trial(None, some, _TRUTH, np.full(len(some), self._least_floor))
            state["truth"] = np.concatenate([state["truth"], costs])
            state["truth_slots"] = np.concatenate([state["truth_slots"], slots])
            return False
        asked, floors, kth = self._questions()
        if not len(asked):  # too few rows differ to tell, so searches will be exact
            return True
        setting, done = Setting(*state["setting"]), len(state["outcomes"])
        some = slice(done, done + max(int(_STEP_WORK / max(2 * setting.work, 5e4)), 8))
        _, costs, work = self._trial(setting, queries[asked[some] % len(queries)], K, floors[some])
        found = np.column_stack([(costs <= kth[some, None]).mean(axis=1), work])
        state["outcomes"] = np.concatenate([state["outcomes"], found])
        if len(state["outcomes"]) < len(asked):
            return False
        outcomes, state["outcomes"] = state["outcomes"][: len(asked)], np.empty((0, 2))
        return self._add_rung(setting, outcomes, asked < len(queries))

    def _questions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The askings that can be judged, numbered over both kinds; their floors and k-th costs."""
        state = self.state
        truth = np.sort(np.where(self._gone[state["truth_slots"]], np.inf, state["truth"]), axis=1)
        itself = (
            truth[:, 0] if self._least_floor == -np.inf else np.full(len(truth), self._least_floor)
        )
        half = truth[: len(truth) // 2]
        floors = np.concatenate([itself, half[:, _HOLE - 1]])
        beyond = np.concatenate([truth, half])
        kth = np.sort(np.where(beyond > floors[:, None], beyond, np.inf), axis=1)[:, K - 1]
        asked = np.flatnonzero(np.isfinite(kth))
        return asked, floors[asked], kth[asked]

    def _add_rung(self, setting: Setting, outcomes: np.ndarray, is_plain: np.ndarray) -> bool:
        state, (recalls, work) = self.state, outcomes.T
        kinds = [recalls[kind] for kind in (is_plain, ~is_plain) if kind.any()]
        # A standard error is taken off, with one miss imagined so that few queries assure little.
        assured = min(
            kind.mean() - np.sqrt(kind.var() * len(kind) + 1 / K**2) / len(kind) for kind in kinds
        )
        rung = np.array(
            [
                setting.cosine,
                setting.margin,
                work[is_plain].mean() if is_plain.any() else work.mean(),
                kinds[0].mean(),
                assured,
            ]
        )
        ladder = state["ladder"] = np.vstack([state["ladder"], rung])
        if assured >= _ENOUGH or rung[WORK] > self._flat_work or len(ladder) == _MOST_RUNGS:
            return True
        steps, gains = state["steps"], state["gains"]
        if len(ladder) > 1:
            change = rung - ladder[-2]
            raised = int(change[MARGIN] > 0)
            growth = change[WORK] / ladder[-2, WORK]
            gains[raised] = (max(change[ASSURED], 0) / (1 - ladder[-2, ASSURED]) + 0.01) / (
                max(growth, 0) + 0.01
            )
            gains[1 - raised] *= 1.2  # so that neither waits for ever
            if raised == COSINE:
                steps[COSINE] *= np.clip(0.2 / max(growth, 1e-3), 0.5, 2)
        is_open = rung[:2] < (1, _MOST_MARGIN)
        if not is_open.any():
            return True
        raised = int(np.where(is_open, gains, -1).argmax())
        state["setting"] = rung[: WORK + 1].copy()
        state["setting"][raised] += steps[raised]
        state["setting"][COSINE] = min(state["setting"][COSINE], (3 + rung[COSINE]) / 4 + 0.02, 1)
        return False
