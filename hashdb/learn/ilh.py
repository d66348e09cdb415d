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

    Parameters
    ----------
    n_bits : int, default 64
        The code length, from 1 to 4,096.
    label_share : float, optional
        The share of the default's bits that follow the labels, from 0 to 1. The rest keep
        neighbourhoods. Left out, it is 7/16 or more, by the number and the size of the classes.
    solver : str, optional
        How a bit's targets are found: "icm" (the default), "cut", "mac", "alternating",
        "relaxed-codes", "relaxed-weights", "relaxed-lpp" or "smoothed".
    hash_function : {"linear-svm", "kernel-svm", "shared-ridge"}, optional
        What is fitted to the targets. The default is "linear-svm".
    diversity : str, optional
        Which rows train each bit: "disjoint" (the default), "bootstrap", "starts", "local",
        "local-kmeans++" or "local-mixed".
    subset_size : int, optional
        Rows per bit. The default is 5,000, or fewer for small data.
    max_features : float, optional
        The share of the features that each bit draws. The default is all of them.
    n_pairs : int, optional
        Similar partners sampled for each row, and as many dissimilar ones. The default is 100.
    n_neighbors : int, optional
        Without labels or pairs, how many rows of its subset a row is similar to. The default is 2%.
    C : float, optional
        The inverse of the regularisation. The default is 1, or 30 on Gaussian features.
    pool : int, optional
        Learn this many bits, and keep the best `n_bits` by `prune_score`.
    prune_score : {"precision", "f1"}, default "precision"
        What the bits of a pool are chosen by.
    warm_start : bool, default False
        Let `fit` keep the fitted bits and add more, up to `n_bits`.
    unlabeled : int or str, optional
        A label that means none, such as scikit-learn's -1.
    n_jobs : int, optional
        joblib's workers for the papers' procedure. The model does not depend on it.
    progress : callable, optional
        Called as `progress(stage, done, total)`.
    random_state : int, Generator or RandomState, optional
        A seed, which makes the fit repeatable.

    Attributes
    ----------
    encoder_ : Encoder
        The fitted model.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> ILH(32, random_state=0).fit(X, y).transform(X[:3]).shape
    (3, 4)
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

    Parameters
    ----------
    n_bits : int, default 64
        The code length, from 1 to 4,096.
    group_bits : int, optional
        Couple only this many bits, and give each group its own subset. The default is all bits.
    solver : str, default "smoothed"
        One of `ILH`'s solvers. "cut" gives KSHcut.
    hash_function : {"linear-svm", "kernel-svm", "shared-ridge"}, default "kernel-svm"
        What is fitted to the targets.
    diversity, subset_size, max_features, n_pairs, n_neighbors, C : optional
        As for `ILH`, with the same defaults.
    pool, prune_score, warm_start, unlabeled, n_jobs, progress, random_state : optional
        As for `ILH`, with the same defaults.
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
