"""What the frameworks' stores share: opening, fetching and similarities."""

import math
from collections.abc import Iterable
from contextlib import suppress

from hashdb.data.arguments import PathLike
from hashdb.data.results import Rows
from hashdb.errors import IndexExistsError, IndexNotFoundError, UnknownIdError
from hashdb.index import HashIndex


def open_or_create(path: PathLike, metric: str | None) -> HashIndex:
    with suppress(IndexNotFoundError):
        return HashIndex.open(path)
    try:
        return HashIndex.create(path, metric=metric or "cosine")
    except IndexExistsError as error:
        try:  # another process may have just made it
            return HashIndex.open(path)
        except IndexNotFoundError:
            raise error from None


def get_existing(index: HashIndex, ids: Iterable[str]) -> Rows:
    """The rows that have these ids, leaving out the ids that are not stored."""
    wanted = list(dict.fromkeys(ids))
    while True:
        wanted = [id for id, stored in zip(wanted, index.contains(wanted), strict=True) if stored]
        with suppress(UnknownIdError):  # a row was deleted between the two reads
            return index.get(wanted)


def similarity(metric: str, distance: float) -> float:
    """A score that rises to 1 as the distance falls. Only the cosine goes below 0."""
    match metric:
        case "cosine":
            return min(1 - distance, 1.0)
        case "ip":  # the logistic function of the product, in a form that cannot overflow
            return (1 - math.tanh(distance / 2)) / 2
        case _:
            return 1 / (1 + distance)
