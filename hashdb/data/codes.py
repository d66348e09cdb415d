"""Packed binary codes: uint8 rows, most significant bit first, spare bits zero."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hashdb.data.arguments import as_column, brief

MAX_BITS = 4096
_CHUNK_BITS = 1 << 24


def code_bytes(n_bits: int) -> int:
    return (n_bits + 7) // 8


def unpack(codes: np.ndarray, n_bits: int) -> np.ndarray:
    """One uint8 of 0 or 1 per bit."""
    return np.unpackbits(codes, axis=-1, count=n_bits)


def select_bits(codes: np.ndarray, bits: Sequence[int] | np.ndarray) -> np.ndarray:
    """Shorter codes made of the given bit positions, in that order."""
    selected = np.empty((len(codes), code_bytes(len(bits))), np.uint8)
    step = _CHUNK_BITS // (8 * codes.shape[1])
    for start in range(0, len(codes), step):
        unpacked = np.unpackbits(codes[start : start + step], axis=1)
        selected[start : start + step] = np.packbits(unpacked.take(bits, axis=1), axis=1)
    return selected


def as_words(codes: np.ndarray) -> np.ndarray:
    """Codes padded with zeros to whole uint64 words, for popcounts."""
    padded = np.zeros((len(codes), -(-codes.shape[1] // 8) * 8), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return padded.view(np.uint64)


def as_keys(codes: np.ndarray) -> np.ndarray:
    """One sortable value for each code."""
    words = as_words(codes)
    return (words if words.shape[1] == 1 else words.view(f"V{8 * words.shape[1]}"))[:, 0]


def parse_codes(codes: Any, n_bits: int, unpruned_bits: int = 0) -> tuple[np.ndarray, bool]:
    """Return users' codes as a 2-D uint8 array, and whether they gave a single code.

    Takes uint8 arrays, lists of byte values, hex text, bytes, and big-endian uint64.
    `check_codes` checks the width.
    """
    if type(codes) is not np.ndarray or codes.dtype != np.uint8:
        codes = _as_bytes(codes, code_bytes(n_bits), code_bytes(unpruned_bits))
    if codes.ndim == 1:
        return codes[None], True
    if codes.ndim != 2:
        raise ValueError(f"codes must have one or two dimensions, got shape {codes.shape}")
    return codes, False


def check_codes(codes: np.ndarray, n_bits: int, rows: np.ndarray | None = None) -> None:
    """Refuse codes of another width, or with a spare bit set. `rows` numbers them for the user."""
    if codes.shape[1] != code_bytes(n_bits):
        raise ValueError(
            f"codes have {codes.shape[1]} bytes each, but {n_bits} bits take "
            f"{code_bytes(n_bits)}; pack bits with np.packbits(bits, axis=-1)"
        )
    if n_bits % 8 and (spare := codes[:, -1] & (0xFF >> n_bits % 8)).any():
        first = spare.nonzero()[0][0]
        raise ValueError(
            f"code {first if rows is None else rows[first]} has a bit set past its {n_bits} bits; "
            "pack the most significant bit first, as np.packbits does"
        )


def _as_bytes(codes: Any, width: int, unpruned_width: int) -> np.ndarray:
    if type(codes) is int:
        raise TypeError(f"the code {brief(codes)} is a plain int; pass np.uint64 or hex text")
    if isinstance(codes, str | bytes | bytearray | memoryview):
        return np.frombuffer(_one_code(codes), np.uint8)
    if isinstance(codes, np.uint64):
        return _from_words(np.array([codes]), width)[0]
    if isinstance(codes, np.ndarray) and codes.dtype.kind == "S" and codes.ndim == 1:
        return np.ascontiguousarray(codes).view(np.uint8).reshape(len(codes), codes.itemsize)
    array = as_column("codes", codes)
    if len(array) == 0 and array.ndim == 1:
        return np.empty((0, width), np.uint8)
    if array.dtype == object and array.ndim == 1:
        if isinstance(array[0], str | bytes | bytearray):
            return _from_strings([_one_code(code) for code in array])
        if all(type(code) is int for code in array) and max(array) > 255:
            raise ValueError(
                f"codes hold {brief(max(array))}, which is not a byte; pass 64-bit hashes as "
                "np.array(hashes, np.uint64)"
            )
        try:
            array = np.array(array.tolist())
        except ValueError:
            raise ValueError("codes differ in length; every code needs the same width") from None
        if array.dtype == np.int64 and array.size and array.min() >= 0 and array.max() < 256:
            return array.astype(np.uint8)
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.itemsize == 8 and array.ndim <= 2:
        if array.ndim == 1 and width <= 8 < array.nbytes == unpruned_width:
            raise ValueError(
                f"these {len(array)} words could be one unpruned code or as many pruned ones; "
                "pass a 2-D array with a row for each code"
            )
        return _from_words(array, width)
    if array.dtype == np.int8 or (array.dtype == np.int64 and -128 <= array.min(initial=0) < 0):
        raise TypeError(
            "codes are int8; if they are sentence-transformers' 'binary', pass "
            "(codes.astype(np.int16) + 128).astype(np.uint8)"
        )
    raise TypeError(
        f"codes must be packed uint8, uint64, hex text or bytes, got dtype {array.dtype}; "
        "pack bits with np.packbits(bits, axis=-1), and pass vectors without codes="
    )


def _one_code(code: Any) -> bytes:
    if isinstance(code, bytes | bytearray | memoryview):
        return bytes(code)
    try:
        return bytes.fromhex(code.strip().lower().removeprefix("0x"))
    except ValueError, AttributeError:
        raise ValueError(f"code {brief(code)} is not hex text of whole bytes") from None


def _from_strings(codes: list[bytes]) -> np.ndarray:
    width = len(codes[0])
    for row, code in enumerate(codes):
        if len(code) != width:
            raise ValueError(f"code {row} has {len(code)} bytes, but code 0 has {width}")
    return np.frombuffer(b"".join(codes), np.uint8).reshape(len(codes), width)


def _from_words(words: np.ndarray, width: int) -> np.ndarray:
    """A 1-D array is one word per code, unless the codes are longer than a word."""
    if words.ndim == 1 and width <= 8:
        words = words[:, None]
    return np.ascontiguousarray(words, ">u8").view(np.uint8)
