"""The models: scikit-learn transformers that fit an `Encoder`."""

from hashdb.learn.ilh import ILH, KSH
from hashdb.learn.linear import ITQ, LSH, PCAHash

__all__ = ["ILH", "ITQ", "KSH", "LSH", "PCAHash"]
