"""Packed binary codes: uint8 rows, most significant bit first, spare bits zero."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hashdb.data.arguments import as_column, brief
from hashdb.errors import argument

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

    Takes uint8 arrays, lists of byte values, hex text, bytes, a bool for each bit, and integers
    of 64 bits, signed or not, which are read big-endian. `check_codes` checks the width.
    """
    if type(codes) is not np.ndarray or codes.dtype != np.uint8:
        codes = _as_bytes(codes, n_bits, unpruned_bits)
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


def _as_bytes(codes: Any, n_bits: int, unpruned_bits: int) -> np.ndarray:
    width, unpruned_width = code_bytes(n_bits), code_bytes(unpruned_bits)
    if isinstance(codes, str | bytes | bytearray | memoryview):
        return np.frombuffer(_one_code(codes), np.uint8)
    if type(codes) is int or isinstance(codes, np.uint64 | np.int64):
        return _from_words(_as_words([int(codes)]), width)[0]
    if isinstance(codes, np.ndarray) and codes.dtype.kind == "S" and codes.ndim == 1:
        return np.ascontiguousarray(codes).view(np.uint8).reshape(len(codes), codes.itemsize)
    array = as_column("codes", codes)
    if len(array) == 0 and array.ndim == 1:
        return np.empty((0, width), np.uint8)
    is_listed = array.dtype == object and array.ndim == 1
    if is_listed and isinstance(array[0], str | bytes | bytearray):
        return _from_strings([_one_code(code) for code in array])
    if is_listed:
        array = _from_lists(array.tolist())
    if array.dtype == np.uint8:
        return array
    if array.dtype == bool:
        if array.shape[-1] not in (n_bits, unpruned_bits):
            raise ValueError(f"codes have {array.shape[-1]} bools each, but {n_bits} bits are due")
        return np.packbits(array, axis=-1)
    is_wide = array.dtype.kind in "iu" and array.itemsize == 8 and array.ndim <= 2
    could_be_parts = array.shape[-1] in (width, unpruned_width, n_bits) or n_bits % 64
    if is_wide and array.dtype.kind == "i" and could_be_parts and array.size:
        # Small numbers, as many as a code has bytes or bits, are those and not tiny hashes.
        low, high = array.min(), array.max()
        if low >= 0 and high < 256:
            if is_listed:
                return array.astype(np.uint8)
            is_wide = False
        elif low >= -128 and high < 128:
            array, is_wide = array.astype(np.int8), False
    if is_wide:
        if array.ndim == 1 and width <= 8 < array.nbytes == unpruned_width:
            raise ValueError(
                f"these {len(array)} words could be one unpruned code or as many pruned ones; "
                "pass a 2-D array with a row for each code"
            )
        return _from_words(array.astype(np.uint64), width)
    if array.dtype == np.int8:
        raise TypeError(
            "codes are int8; if they are sentence-transformers' 'binary', pass "
            "(codes.astype(np.int16) + 128).astype(np.uint8), and if they are signs, codes > 0"
        )
    raise TypeError(
        f"codes must be packed uint8, bools, 64-bit hashes, hex text or bytes, got dtype "
        f"{array.dtype}; pack bits with np.packbits(bits, axis=-1), pass small hashes as uint64, "
        f"and pass vectors without {argument('codes')}"
    )


def _from_lists(items: list[Any]) -> np.ndarray:
    """An array of a list's numbers or rows. NumPy would make floats of some large integers."""
    if all(type(item) is int for item in items) and max(map(abs, items)) >= 2**63:
        return _as_words(items)
    try:
        return np.array(items)
    except ValueError:
        raise ValueError("codes differ in length; every code needs the same width") from None


def _as_words(hashes: list[int]) -> np.ndarray:
    for value in (min(hashes), max(hashes)):
        if not -(2**63) <= value < 2**64:
            raise ValueError(f"the code {brief(value)} has over 64 bits; pass it as hex text")
    return np.array([value % 2**64 for value in hashes], np.uint64)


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
