"""What `prune` returns."""

from dataclasses import dataclass

NEIGHBOURS = 10


@dataclass(frozen=True, slots=True)
class PruneReport:
    """The bits that a prune keeps, and what searches find with them.

    Precision and neighbours are measured on queries that did not choose the bits.

    Attributes
    ----------
    kept_bits : list of int
        Positions in the code before the prune, in their new order.
    bits_before, n_bits : int
        The code's length before and after.
    curve : list of float
        The precision with the first 1, 2, ... of the kept bits.
    precision_before, precision_after : float
        The share of the top `k` hits that are right.
    k : int
        The cut-off of the precision.
    truth : {"labels", "neighbours"}
        What makes a hit right: a shared label, or a place in the top `k` of the whole code.
    held_out : bool
        False if every query had trained the model, which flatters the precision.
    shortens : bool
        False if no shorter code keeps enough. All bits then stay in place.
    applied : bool
        Whether the index was changed.
    note : str
        What to know when reading the figures, or an empty string.
    model_digest : str or None
        Names the model whose bits were scored.
    neighbours_kept : float
        Recall@10 of the shorter code: the share of its top 10 that the whole code also finds.
    collisions_before, collisions_after : float
        The share of the rows whose code another row has too.
    self_found_before, self_found_after : float
        The share of the rows that their own code finds in its top 10.
    """

    kept_bits: list[int]
    bits_before: int
    n_bits: int
    curve: list[float]
    precision_before: float
    precision_after: float
    k: int
    truth: str
    held_out: bool
    shortens: bool
    applied: bool = False
    note: str = ""
    model_digest: str | None = None
    neighbours_kept: float = float("nan")
    collisions_before: float = float("nan")
    collisions_after: float = float("nan")
    self_found_before: float = float("nan")
    self_found_after: float = float("nan")

    def __str__(self) -> str:
        measure = f"precision at {self.k:,} by {self.truth}"
        if not self.shortens:
            return f"Kept {self.n_bits} bits: {measure} is {self.precision_before:.3f}. {self.note}"
        return (
            f"{'Pruned' if self.applied else 'Would prune'} {self.bits_before} bits to "
            f"{self.n_bits}: {measure} goes from {self.precision_before:.3f} to "
            f"{self.precision_after:.3f}. Neighbours kept: {self.neighbours_kept:.0%} of the top "
            f"{NEIGHBOURS}. Collisions go from {self.collisions_before:.0%} to "
            f"{self.collisions_after:.0%} of the rows, and rows in their own top {NEIGHBOURS} from "
            f"{self.self_found_before:.0%} to {self.self_found_after:.0%}. {self.note}"
        ).rstrip()
