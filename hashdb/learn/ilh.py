"""The models that learn from labels, pairs or neighbours."""

from numbers import Real
from typing import Any

from hashdb.data.arguments import Progress, brief, whole_number
from hashdb.learn.base import HashModel, check_choice
from hashdb.learn.default import learn_default
from hashdb.learn.supervision import Supervision, class_names, parse_supervision
from hashdb.learn.training import Training
from hashdb.model.features import FeatureMap, Layer

_PROCEDURE_OPTIONS = (
    "solver",
    "hash_function",
    "diversity",
    "subset_size",
    "max_features",
    "n_pairs",
    "n_neighbors",
    "C",
)


class SupervisedModel(HashModel):
    """Base of `ILH` and `KSH`, which share the papers' procedure and its options."""

    _uses_supervision = True
    n_jobs: int | None
    n_neighbors: int | None
    unlabeled: Any

    def _supervision(self, n_rows: int, y: Any, similar: Any, dissimilar: Any) -> Supervision:
        return parse_supervision(n_rows, y, similar, dissimilar, self.unlabeled, self.n_neighbors)

    def _named_options(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in _PROCEDURE_OPTIONS}
        return {name: value for name, value in options.items() if value is not None}

    def _run_procedure(
        self, training: Training, n_bits: int, **defaults: Any
    ) -> tuple[FeatureMap, Layer]:
        from hashdb.learn import ensemble, functions, solvers, subsets  # slow to import

        options = defaults | self._named_options()
        choices = {
            "solver": solvers.SOLVERS,
            "hash_function": functions.HASH_FUNCTIONS,
            "diversity": subsets.DIVERSITIES,
        }
        for name, value in options.items():
            if name in choices:
                check_choice(name, value, choices[name])
            elif name in ("C", "max_features"):
                _check_number(name, value, 1e-9, 1e9 if name == "C" else 1)
            else:
                whole_number(name, value, 2 if name == "subset_size" else 1)
        options.pop("n_neighbors", None)  # it belongs to the supervision
        return ensemble.learn_ensemble(training, n_bits, ensemble.Procedure(**options), self.n_jobs)


class ILH(SupervisedModel):
    """Independent Laplacian Hashing: binary codes whose bits are learned one by one.

    The default needs no tuning, and fits with labels, with pairs or with neither. Naming `solver`,
    or any option from there to `C`, runs the papers' procedure on a subset per bit instead.

    Args:
        n_bits: The code length, 1 to 4,096.
        label_share: The share of the default's bits that follow the labels, from 0 to 1. The rest
            keep neighbourhoods. Left out, it is a half, or more for short codes and many classes.
        solver: "cut", "mac", "alternating", "icm" (if left out), "relaxed-codes",
            "relaxed-weights", "relaxed-lpp" or "smoothed".
        hash_function: "linear-svm" (if left out), "kernel-svm" or "shared-ridge".
        diversity: "disjoint" (if left out), "bootstrap", "starts", "local" or "local-kmeans++".
        subset_size: Rows per bit: 5,000, or fewer for small data.
        max_features: The share of the features that each bit draws; all if left out.
        n_pairs: Similar and dissimilar partners sampled per row: 100 of each.
        n_neighbors: Without supervision, the rows of its subset that a row is similar to: 2%.
        C: The inverse of the hash function's regularisation.
        pool: Learn this many bits and keep the best `n_bits`, by `prune_score`.
        prune_score: "precision" or "f1".
        warm_start: Let `fit` keep the fitted bits and add more, up to `n_bits`.
        unlabeled: A label that means none, such as scikit-learn's -1.
        n_jobs: joblib's workers for the papers' procedure. The model does not depend on it.
        progress: Called as `progress(stage, done, total)`.
        random_state: A seed, which makes the fit repeatable.
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        label_share: float | None = None,
        solver: str | None = None,
        hash_function: str | None = None,
        diversity: str | None = None,
        subset_size: int | None = None,
        max_features: float | None = None,
        n_pairs: int | None = None,
        n_neighbors: int | None = None,
        C: float | None = None,
        pool: int | None = None,
        prune_score: str = "precision",
        warm_start: bool = False,
        unlabeled: Any = None,
        n_jobs: int | None = None,
        progress: Progress | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_bits = n_bits
        self.label_share = label_share
        self.solver = solver
        self.hash_function = hash_function
        self.diversity = diversity
        self.subset_size = subset_size
        self.max_features = max_features
        self.n_pairs = n_pairs
        self.n_neighbors = n_neighbors
        self.C = C
        self.pool = pool
        self.prune_score = prune_score
        self.warm_start = warm_start
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def _learn(self, training: Training, n_bits: int) -> tuple[FeatureMap, Layer]:
        named = self._named_options()
        if self.label_share is not None:
            _check_number("label_share", self.label_share, 0, 1)
            if named:
                raise ValueError(
                    f"label_share tunes the default model, but {next(iter(named))} asks for the "
                    "papers' procedure; leave one of them out"
                )
        if named:
            return self._run_procedure(training, n_bits)
        if training.features and training.features.units:  # the fitted classifier stays
            known = set(self.encoder_.classes)
            if new := [label for label in class_names(training.supervision) if label not in known]:
                raise ValueError(
                    f"warm_start keeps the fitted classes, and {brief(new[0])} is not one of them; "
                    "set warm_start=False to learn it"
                )
        return learn_default(training, n_bits, self.label_share)


class KSH(SupervisedModel):
    """Supervised hashing with kernels: each bit corrects the errors of those before it.

    `group_bits` couples only that many bits, and gives each group its own subset. Left out, all
    bits are coupled. `solver="cut"` gives KSHcut. The other options are those of `ILH`, except
    that `solver` defaults to "smoothed" and `hash_function` to "kernel-svm".
    """

    def __init__(
        self,
        n_bits: int = 64,
        *,
        group_bits: int | None = None,
        solver: str = "smoothed",
        hash_function: str = "kernel-svm",
        diversity: str | None = None,
        subset_size: int | None = None,
        max_features: float | None = None,
        n_pairs: int | None = None,
        n_neighbors: int | None = None,
        C: float | None = None,
        pool: int | None = None,
        prune_score: str = "precision",
        warm_start: bool = False,
        unlabeled: Any = None,
        n_jobs: int | None = None,
        progress: Progress | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_bits = n_bits
        self.group_bits = group_bits
        self.solver = solver
        self.hash_function = hash_function
        self.diversity = diversity
        self.subset_size = subset_size
        self.max_features = max_features
        self.n_pairs = n_pairs
        self.n_neighbors = n_neighbors
        self.C = C
        self.pool = pool
        self.prune_score = prune_score
        self.warm_start = warm_start
        self.unlabeled = unlabeled
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def _learn(self, training: Training, n_bits: int) -> tuple[FeatureMap, Layer]:
        group_bits = n_bits if self.group_bits is None else self.group_bits
        return self._run_procedure(training, n_bits, group_bits=group_bits)


def _check_number(name: str, value: Any, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {brief(value)}")
    if not low <= float(value) <= high:
        raise ValueError(f"{name} must be from {low:g} to {high:g}, got {value}")
