import json

import numpy as np
import pytest

from hashdb.quality.health import bit_correlations, code_health
from tests.quality.reference import labelled_bits, pack


def test_code_health():
    bits, _ = labelled_bits(500, 70, 3, noise=0.02)
    bits[:, 5] = 1
    correlations = np.abs(np.corrcoef(bits[:, bits.std(axis=0) > 0].T))
    pairs = correlations[np.triu_indices_from(correlations, 1)]
    crowds = np.unique(bits, axis=0, return_counts=True)[1]

    health = json.loads(json.dumps(code_health(pack(bits), 70)))
    assert health["balance"] == pytest.approx(bits.mean(axis=0))
    assert health["constant_bits"] == np.flatnonzero(bits.std(axis=0) == 0).tolist()
    assert health["mean_correlation"] == pytest.approx(pairs.mean())
    assert health["max_correlation"] == pytest.approx(pairs.max())
    assert (health["distinct_codes"], health["largest_collision"]) == (len(crowds), crowds.max())
    assert health["collision_share"] == pytest.approx(1 - (crowds == 1).sum() / 500)


@pytest.mark.parametrize("n_rows", [0, 1])
def test_code_health_of_next_to_nothing(n_rows):
    health = code_health(np.zeros((n_rows, 2), np.uint8), 9)
    assert json.loads(json.dumps(health, allow_nan=False))["distinct_codes"] == n_rows


def test_bit_correlations_are_numpys_and_zero_for_a_constant_bit():
    bits, _ = labelled_bits(300, 11, 3, noise=0.2)
    expected = np.abs(np.corrcoef(bits.T)) - np.eye(11)
    bits[:, 4] = expected[4] = expected[:, 4] = 0
    assert bit_correlations(pack(bits), 11)[1] == pytest.approx(expected, abs=1e-6)
