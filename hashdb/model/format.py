"""A model as bytes: a magic word, the format's number, a checksum, then a msgpack map of fields.

Format 2 added the fields "rehearsal" and "novelties". Every format since 1 is read, and a model is
written in the oldest one that can hold it.
"""

from collections.abc import Callable
from typing import Any

import msgpack
import numpy as np
from xxhash import xxh3_64_digest

from hashdb.data.codes import code_bytes
from hashdb.errors import CorruptIndexError, FormatVersionError
from hashdb.model.features import FeatureMap, Layer

FORMAT_VERSION = 2
MAGIC = b"hashdb-model"
_HEADER_BYTES = len(MAGIC) + 4 + 8


def pack_model(model: dict[str, Any]) -> bytes:
    """The bytes of an `Encoder`'s fields."""
    features, version = model["features"], 1
    layers = (*features.layers, model["output"])
    fields = {
        "mean": _pack_array(features.mean),
        "layers": [[_pack_array(layer.weights), _pack_array(layer.bias)] for layer in layers],
        "gamma": features.gamma,
        **{name: model[name] for name in ("name", "supervised", "classes", "settings")},
        "fingerprints": model["fingerprints"].astype("<u4").tobytes(),
    }
    if model["columns"]:
        fields["columns"] = list(model["columns"])
    if model["rehearsal"] is not None:
        fields["rehearsal"], version = model["rehearsal"].tobytes(), 2
    if len(model["novelties"]):
        fields["novelties"], version = model["novelties"].astype("<f4").tobytes(), 2
    body = msgpack.packb(fields, unicode_errors="surrogatepass")
    return MAGIC + version.to_bytes(4, "little") + xxh3_64_digest(body) + body


def unpack_model[T](buffer: bytes | memoryview, make: Callable[..., T]) -> T:
    """Call `make` with an `Encoder`'s fields. Fields that it refuses count as damage."""
    header, body = bytes(buffer[:_HEADER_BYTES]), memoryview(buffer)[_HEADER_BYTES:]
    if len(header) < _HEADER_BYTES or not header.startswith(MAGIC):
        raise CorruptIndexError("this is not a hashdb model; write one with model.save(path)")
    version = int.from_bytes(header[-12:-8], "little")
    if version > FORMAT_VERSION:
        raise FormatVersionError(
            f"the model has format {version}, but this hashdb reads formats 1 to {FORMAT_VERSION}; "
            "upgrade hashdb"
        )
    try:
        if version == 0 or xxh3_64_digest(body) != header[-8:]:
            raise ValueError("its header or checksum is wrong")
        return make(*_checked_fields(**msgpack.unpackb(body, unicode_errors="surrogatepass")))
    except (ValueError, TypeError, OverflowError) as error:
        raise CorruptIndexError(f"the model is damaged ({error}); restore a copy") from error


def _pack_array(array: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    return array.shape, array.astype("<f4").tobytes()


def _unpack_array(shape: Any, data: Any) -> np.ndarray:
    return np.frombuffer(data, "<f4").reshape(shape)


def _checked_fields(
    *,
    mean: Any,
    layers: Any,
    gamma: Any,
    name: Any,
    supervised: Any,
    classes: Any,
    settings: Any,
    fingerprints: Any,
    columns: Any = (),
    rehearsal: Any = b"",
    novelties: Any = b"",
) -> tuple[Any, ...]:
    kinds = (type(value) for value in (gamma, name, supervised, classes, settings, rehearsal))
    if tuple(kinds) != (float, str, bool, list, dict, bytes):
        raise TypeError("a field has the wrong type")
    if not all(isinstance(label, int | str) for label in classes):
        raise TypeError("a class is neither an integer nor text")
    if not isinstance(columns, list | tuple) or not all(isinstance(one, str) for one in columns):
        raise TypeError("a column's name is not text")
    projection, hidden, units, output = (
        Layer(_unpack_array(*weights), _unpack_array(*bias)) for weights, bias in layers
    )
    features = FeatureMap(_unpack_array(*mean), projection, hidden, units, gamma)
    prints = np.sort(np.frombuffer(fingerprints, "<u4")).astype(np.uint32)
    shape = -1, 2, code_bytes(len(output))
    codes = np.frombuffer(rehearsal, np.uint8).reshape(shape) if rehearsal else None
    novel = np.sort(np.frombuffer(novelties, "<f4"))
    return features, output, name, supervised, classes, settings, prints, columns, codes, novel
