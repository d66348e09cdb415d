"""The forms that labels come in."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

from hashdb.data.labels import parse_labels

MATRIX = [[1, 0, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (MATRIX, [[0], [1, 2]]),
        (np.array(MATRIX), [[0], [1, 2]]),
        (np.array(MATRIX, object), [[0], [1, 2]]),
        (csr_array(MATRIX), [[0], [1, 2]]),
        (pd.DataFrame(MATRIX).convert_dtypes(), [[0], [1, 2]]),
        (pd.DataFrame(MATRIX).astype("boolean"), [[0], [1, 2]]),
        (np.array([[1, 0, 0], [-1, -1, -1]]), [[0], []]),
        (np.array([[1, 0, np.nan], [0, 1, 1]]), [[0], [1, 2]]),
        (np.array([[0, 1], [1, 0]]), [[1], [0]]),
        ([[1, 1], [1, 0]], [[0, 1], [0]]),
        ([[True, False], [False, True]], [[0], [1]]),
        ([[0, 1], [1, 0]], [[1], [0]]),
        ([{0, 1}, {1, 0}], [[0, 1], [0, 1]]),
        (np.array([[0, 1, -1], [1, -1, -1]]), [[0, 1], [1]]),
        (np.array([[0, 1], [2, 3]]), [[0, 1], [2, 3]]),
        ([["a", "b"], []], [["a", "b"], []]),
        (["a", -1], ["a", None]),
        (pd.Series([3, None]), [3, None]),
    ],
)
def test_forms(labels, expected):
    assert parse_labels(labels, 2, unlabeled=-1).to_array().tolist() == expected


def test_equal_lists_of_zero_and_one_are_in_doubt():
    with pytest.raises(ValueError, match="mark one class or name two"):
        parse_labels([[1, 0], [1, 0]], 2)
    assert parse_labels([[0, 1]], 1).to_array().tolist() == [[0, 1]]


@pytest.mark.parametrize("labels", [csr_array([[3], [2]]), csr_array(np.array([1, 0]))])
def test_sparse_labels_must_be_an_indicator_matrix(labels):
    with pytest.raises(ValueError, match="0 and 1"):
        parse_labels(labels, 2)
