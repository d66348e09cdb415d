import copy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from xxhash import xxh3_64_digest

from hashdb import CorruptIndexError, Encoder, FormatVersionError
from hashdb.model.encoder import as_encoder
from hashdb.model.features import FeatureMap, Layer
from hashdb.model.fingerprints import fingerprint

KINDS = ("linear", "network", "softmax", "kernel")
HEADER_BYTES = 24


def random_encoder(kind, n_features=19, n_bits=37, seed=0):
    rng = np.random.default_rng(seed)

    def layer(n_inputs, n_outputs):
        weights = rng.standard_normal((n_inputs, n_outputs)) / n_inputs**0.5
        return Layer(weights, rng.standard_normal(n_outputs) / 4)

    mean = rng.standard_normal(n_features)
    n_axes, n_hidden, n_units = rng.integers(1, 40, 3)
    features = {
        "linear": FeatureMap(mean),
        "network": FeatureMap(
            mean, layer(n_features, n_axes), layer(n_axes, n_hidden), layer(n_hidden, n_units)
        ),
        "softmax": FeatureMap(mean, layer(n_features, n_axes), units=layer(n_axes, n_units)),
        "kernel": FeatureMap(
            mean, layer(n_features, n_axes), units=layer(n_axes, n_units), gamma=0.05
        ),
    }[kind]
    return Encoder(features, layer(features.n_outputs, n_bits))


def reference_scores(model, X):
    """The documented formula, in float64."""
    shared = model.features
    values = X.astype(np.float64) - shared.mean
    if shared.projection:
        z = values @ shared.projection.weights + shared.projection.bias
        hidden = (z @ shared.hidden.weights + shared.hidden.bias).clip(0) if shared.hidden else z
        a = hidden @ shared.units.weights + shared.units.bias
        if shared.gamma:
            units = np.exp(np.minimum(a - shared.gamma * (z**2).sum(axis=1, keepdims=True), 0))
        else:
            units = special.softmax(np.pad(a, [(0, 0), (0, 1)]), axis=1)[:, :-1]
        values = np.hstack([z, units])
    return values @ model.output.weights + model.output.bias


def vectors(n_rows, n_features=19):
    return np.random.default_rng(1).standard_normal((n_rows, n_features), np.float32)


@pytest.mark.parametrize("kind", KINDS)
def test_scores_and_codes_follow_the_formula(kind):
    rng = np.random.default_rng(2)
    for seed, n_bits in enumerate([1, 7, 8, 15, 16, 17, 33, 64, 130, 4096]):
        n_rows, n_features = rng.integers(1, 110), rng.integers(1, 50)
        model, X = random_encoder(kind, n_features, n_bits, seed), vectors(n_rows, n_features)
        scores, expected = model.scores(X), reference_scores(model, X)
        assert_allclose(scores, expected, atol=1e-4)
        assert_allclose(model.output(model.features(X)), expected, atol=1e-4)
        assert_array_equal(model.encode(X), np.packbits(scores > 0, axis=1), strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_far_rows_do_not_overflow(kind):
    model, X = random_encoder(kind), vectors(20) * 1e12
    assert_allclose(model.scores(X), reference_scores(model, X), atol=1e8)


@pytest.mark.parametrize("kind", KINDS)
def test_a_row_scores_the_same_to_the_last_digit_in_any_batch(kind):
    model, X = random_encoder(kind, 300), vectors(1100, 300)
    scores = model.scores(X, threads=1)
    assert_array_equal(model.scores(X, threads=3), scores)
    assert_array_equal(model.scores(X[::-1])[::-1], scores)
    for start, size in enumerate([1, 2, 5, 6, 7, 47, 49, 481]):
        assert_array_equal(model.scores(X[start : start + size]), scores[start : start + size])
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for form in (X.astype(np.float64), np.asfortranarray(X), sparse.csr_array(X), unaligned):
        assert_array_equal(model.scores(form), scores)


def test_rows_on_a_hyperplane_get_the_same_bit_alone():
    model, X = random_encoder("linear", 300, 1), vectors(200, 300)
    normal = model.output.weights[:, 0]
    X = X - reference_scores(model, X) * normal / (normal @ normal)
    codes = model.encode(X)
    assert 0.1 < (codes > 0).mean() < 0.9  # rounding alone decides
    assert_array_equal([model.encode(row) for row in X], codes)


def test_shapes_of_one_and_of_no_vector():
    model = random_encoder("network")
    assert model.encode(vectors(1)[0]).shape == (5,)
    assert model.encode(vectors(1)).shape == (1, 5)
    assert model.encode([]).shape == (0, 5)


def test_bad_rows_are_named_by_their_place_in_the_batch():
    X = vectors(1500)
    X[1234, 3] = np.nan
    with pytest.raises(ValueError, match="row 1234 holds NaN"):
        random_encoder("linear").encode(X, threads=2)
    with pytest.raises(ValueError, match="18 features, but 19"):
        random_encoder("linear").encode(X[:, 1:])


def test_reordered_columns_are_refused():
    model = replace(random_encoder("linear", 3), columns=["a", "b", "c"])
    model, X = Encoder.from_bytes(model.to_bytes()), vectors(4, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    for same in (frame, frame.add_prefix("renamed ")):
        assert_array_equal(model.encode(same), model.encode(X))
    for moved in (frame[["a", "c", "b"]], frame[["a", "c", "b"]].iloc[0]):
        with pytest.raises(ValueError, match=r"'c' stands where .* 'b'"):
            model.encode(moved)


@pytest.mark.parametrize("kind", KINDS)
def test_selected_bits_keep_their_scores(kind):
    model, X, bits = random_encoder(kind), vectors(50), [36, 0, 17, 3]
    assert_array_equal(model.select(bits).scores(X), model.scores(X)[:, bits])


@pytest.mark.parametrize("bits", [[], [37], [-1], [0.5], [[1]], [True]])
def test_select_refuses_what_is_no_bit(bits):
    with pytest.raises(ValueError, match="bits must be"):
        random_encoder("linear").select(bits)


def test_asymmetric_distances_sum_the_scores_of_differing_bits():
    model, X = random_encoder("network"), vectors(33)
    scores, stored = model.scores(X[:3]), model.scores(X[3:]).reshape(3, 10, -1) > 0
    expected = (abs(scores[:, None]) * (stored != (scores[:, None] > 0))).sum(axis=2)
    found = model.asymmetric_distances(scores, np.packbits(stored, axis=2))
    assert_allclose(found, expected, rtol=1e-5)


def test_fingerprints_tell_apart_rows_of_few_distinct_values():
    X = np.unpackbits(np.arange(4096, dtype=">u2").view(np.uint8)).reshape(-1, 16)
    assert len(set(fingerprint(X.astype(np.float32)).tolist())) == len(X)


def test_trained_on_knows_its_rows():
    model, X = random_encoder("linear"), vectors(40)
    assert not model.trained_on(X).any()
    model = replace(model, fingerprints=np.sort(fingerprint(X[:15])))
    assert model.trained_on(X).tolist() == [True] * 15 + [False] * 25


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_comes_back_the_same(kind, tmp_path):
    X, facts = vectors(20), {"name": "ILH", "supervised": True, "settings": {"C": 0.5}}
    facts["classes"] = ["é", "\udc80", ""]
    model = replace(random_encoder(kind), fingerprints=np.sort(fingerprint(X)), **facts)
    (tmp_path / "model").write_text("an older file")
    model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    for again in (Encoder.load(tmp_path / "model"), copy.deepcopy(model)):
        assert_array_equal(again.scores(X), model.scores(X))
        assert {name: getattr(again, name) for name in facts} == facts
        assert again.trained_on(X).all()


def test_a_model_of_format_1_gives_the_scores_and_the_bytes_that_it_always_did():
    folder = Path(__file__).parent / "format-1"
    model, expected = Encoder.load(folder / "ilh.model"), np.load(folder / "scores.npy")
    assert model.features.hidden and model.rehearsal is None
    assert_allclose(model.scores(vectors(30, 6)), expected, atol=1e-5)
    assert_array_equal(model.encode(vectors(30, 6)), np.packbits(expected > 0, axis=1))
    assert model.to_bytes() == (folder / "ilh.model").read_bytes()


def test_rehearsed_codes_are_saved_in_format_2_and_follow_the_selected_bits():
    bits = np.random.default_rng(0).integers(2, size=(5, 2, 37), dtype=np.uint8)
    facts = {"rehearsal": np.packbits(bits, axis=2), "novelties": np.float32([0.25, 0.5])}
    data = replace(random_encoder("network"), **facts).to_bytes()
    model = Encoder.from_bytes(data).select([36, 0, 17])
    assert data[12] == 2 and model.novelties.tolist() == [0.25, 0.5]
    assert_array_equal(model.rehearsal, np.packbits(bits[:, :, [36, 0, 17]], axis=2))
    with pytest.raises(FormatVersionError, match="has format 3"):
        Encoder.from_bytes(data[:12] + b"\3" + data[13:])


def test_a_failed_save_names_the_path_and_leaves_nothing(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError, match="folder"):
        random_encoder("linear").save(tmp_path / "folder")
    with pytest.raises(FileNotFoundError, match="absent"):
        random_encoder("linear").save(tmp_path / "absent" / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_loading_and_encoding_need_no_scikit_learn(tmp_path):
    model = random_encoder("network")
    model.save(tmp_path / "model")
    script = (
        "import sys, hashdb; print(hashdb.Encoder.load(sys.argv[1]).encode([1] * 19).tolist());"
        "assert 'sklearn' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    assert output.strip() == str(model.encode([1] * 19).tolist())


def test_as_encoder_refuses_other_things():
    with pytest.raises(TypeError, match=r"Encoder\.load"):
        as_encoder("model.bin")


def test_every_truncation_and_changed_byte_is_noticed():
    data = random_encoder("linear", 3, 2).to_bytes()
    for position in range(len(data)):
        with pytest.raises(CorruptIndexError):
            Encoder.from_bytes(data[:position])
        changed = data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :]
        with pytest.raises(FormatVersionError if 12 <= position < 16 else CorruptIndexError):
            Encoder.from_bytes(changed)


SMALL_MODELS = [
    replace(
        random_encoder(kind, 2, 3, 229),
        columns=["a", "b"],
        rehearsal=np.zeros((1, 2, 1), np.uint8),
        novelties=np.ones(1),
    )
    for kind in KINDS
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-2, 5)
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=3)
    | st.binary(max_size=24),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


def assert_refused_or_usable(body):
    """With a right checksum, so that only the decoder's own checks stand before the kernel."""
    start = SMALL_MODELS[0].to_bytes()[: HEADER_BYTES - 8]
    try:
        model = Encoder.from_bytes(start + xxh3_64_digest(body) + body)
    except CorruptIndexError:
        return
    X = vectors(7, model.n_features)
    with np.errstate(all="ignore"):
        assert model.output(model.features(X)).shape == model.scores(X).shape
    assert_array_equal(Encoder.from_bytes(model.to_bytes()).scores(X), model.scores(X))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(SMALL_MODELS), st.lists(st.integers(0, 10), min_size=1, max_size=5), VALUES)
def test_decoder_survives_any_field(model, path, value):
    node = fields = msgpack.unpackb(model.to_bytes()[HEADER_BYTES:])
    path = [1, *path] if len(path) > 2 else path  # the deep paths lie in "layers"
    for step in path:
        if isinstance(node, dict | list) and node:
            keys = list(node) if isinstance(node, dict) else range(len(node))
            parent, key = node, keys[step % len(keys)]
            node = parent[key]
    parent[key] = value
    assert_refused_or_usable(msgpack.packb(fields))


def test_decoder_survives_changed_bytes():
    rng = np.random.default_rng(0)
    for model in SMALL_MODELS:
        body = np.frombuffer(model.to_bytes()[HEADER_BYTES:], np.uint8)
        for _ in range(300):
            changed = body.copy()
            changed[rng.integers(len(body), size=2)] = rng.integers(256, size=2)
            assert_refused_or_usable(changed.tobytes())


def test_decoder_survives_layers_from_other_models():
    parts = [msgpack.unpackb(model.to_bytes()[HEADER_BYTES:]) for model in SMALL_MODELS]
    hollow = [[[[5, 0], b""], [[0], b""]], [[[0, 1], b""], [[1], bytes(4)]]]
    layers = [layer for fields in parts for layer in fields["layers"]] + hollow
    for fields in parts:
        for position in range(4):
            for layer in layers:
                mixed = [*fields["layers"][:position], layer, *fields["layers"][position + 1 :]]
                assert_refused_or_usable(msgpack.packb(fields | {"layers": mixed}))


@pytest.mark.parametrize("body", [b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xc1", b"\x80"])
def test_decoder_refuses_deep_huge_and_empty_bodies(body):
    start = SMALL_MODELS[0].to_bytes()[: HEADER_BYTES - 8]
    with pytest.raises(CorruptIndexError, match="damaged"):
        Encoder.from_bytes(start + xxh3_64_digest(body) + body)
