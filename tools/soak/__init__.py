"""Kill, interrupt, fork and damage an index at random, and check every row throughout."""

from tools.soak.harness import (
    BrokenPromise,
    Child,
    as_if_large,
    recover,
    require_one_of,
    shared_number,
    warm_up,
)

__all__ = [
    "BrokenPromise",
    "Child",
    "as_if_large",
    "recover",
    "require_one_of",
    "shared_number",
    "warm_up",
]
