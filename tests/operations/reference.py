"""True neighbours by plain NumPy, and data to find them in."""

import numpy as np

METRICS = ("l2", "cosine", "ip")


def true_distances(X, Q, metric):
    """A row of distances for each query, in float64."""
    X, Q = np.asarray(X, np.float64), np.atleast_2d(np.asarray(Q, np.float64))
    if metric == "l2":
        from scipy.spatial.distance import cdist

        return cdist(Q, X)
    products = Q @ X.T
    if metric == "ip":
        return -products
    lengths = np.outer(np.linalg.norm(Q, axis=1), np.linalg.norm(X, axis=1))
    return 1 - np.divide(products, lengths, out=np.zeros_like(products), where=lengths > 0)


def assert_exact(hits, X, Q, k, metric, allowed=None):
    """The hits, whose ids are row numbers, are the true top k; the oldest first among equals."""
    distances = true_distances(X, Q, metric)
    if allowed is not None:
        distances[:, ~allowed] = np.inf
        k = min(k, allowed.sum())
    ids, found = np.atleast_2d(hits.ids), np.atleast_2d(hits.distances)
    best = np.sort(distances, axis=1)[:, :k]
    close = {"rtol": 1e-6, "atol": 1e-9 * np.abs(best).max(initial=0) + 1e-15 * (metric != "l2")}
    np.testing.assert_allclose(found, best, **close)
    np.testing.assert_allclose(np.take_along_axis(distances, ids, 1), best, **close)
    for row in ids:
        assert len(set(row)) == len(row)
        copies = (X[row[1:]] == X[row[:-1]]).all(axis=1)
        assert (row[1:] > row[:-1])[copies].all()


def recall_of(ids, X, Q, metric, allowed=None):
    """The share of the hits that are no further than the true k-th neighbour."""
    distances, k = true_distances(X, Q, metric), ids.shape[1]
    if allowed is not None:
        distances[:, ~allowed] = np.inf
    kth = np.partition(distances, k - 1, axis=1)[:, k - 1 : k]
    assert all(len(set(row)) == k for row in ids)
    return (np.take_along_axis(distances, ids, 1) <= kth + 1e-9 * np.abs(kth)).mean()


def topics(n_rows, n_features, seed=0, n_topics=30):
    """Overlapping clusters of unequal size and spread, topic after topic, like embeddings."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    centres = world.standard_normal((n_topics, n_features))
    axes = world.standard_normal((n_topics, 12, n_features)) * world.uniform(
        0.1, 0.4, (n_topics, 1, 1)
    )
    sizes = rng.multinomial(n_rows, world.dirichlet(np.full(n_topics, 2)))
    rows = [centres[t] + rng.standard_normal((n, 12)) @ axes[t] for t, n in enumerate(sizes)]
    return (np.concatenate(rows) + 0.2 * rng.standard_normal((n_rows, n_features))).astype("f4")
