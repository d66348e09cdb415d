"""The model inside an index, and users' codes at the index's current length."""

import numpy as np

from hashdb.data.codes import check_codes, code_bytes, select_bits
from hashdb.model.encoder import Encoder
from hashdb.store.blocks import corrupt
from hashdb.store.header import MODEL, Header
from hashdb.store.snapshot import View
from hashdb.store.writer import Writer


def read_model(view: View) -> Encoder | None:
    """The commit's model, decoded only when it has changed. Call it through `view.once`."""
    series = view.header.series.get(MODEL)
    if series is None:
        return None
    number, model = view.snapshot.lasting.get(MODEL, (None, None))
    if number != series.number:
        model = Encoder.from_bytes(view.block(MODEL, 0) or b"")
        view.snapshot.lasting[MODEL] = series.number, model
    if model.n_bits != view.header.n_bits:
        raise corrupt(f"the model has {model.n_bits} bits and the codes {view.header.n_bits}")
    return model


def model_digest(view: View) -> str | None:
    model = view.once(read_model)
    return None if model is None else model.digest


def write_model(writer: Writer, model: Encoder) -> None:
    writer.drop(MODEL)
    writer.put(MODEL, 0, model.to_bytes())


def require_model(model: Encoder | None) -> Encoder:
    if model is None:
        raise ValueError(
            "this index has no model to encode vectors with; give it one with reencode, or pass "
            "codes= if it holds codes that are made elsewhere"
        )
    return model


def require_codes(header: Header) -> None:
    """Refuse a call that works on codes, in an index that holds only vectors."""
    if not header.n_bits:
        raise ValueError("this index has no model, and so no codes; give it one with reencode")


def current_codes(codes: np.ndarray, header: Header, rows: np.ndarray | None = None) -> np.ndarray:
    """Check users' codes, and shorten those that have the length from before any prune."""
    if header.kept_bits and codes.shape[1] == code_bytes(header.original_bits):
        check_codes(codes, header.original_bits, rows)
        return select_bits(codes, header.kept_bits)
    check_codes(codes, header.n_bits, rows)
    return codes
