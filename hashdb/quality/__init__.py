"""How well codes retrieve, and which bits do it best: the work behind `evaluate` and `prune`.

Every figure is tie-averaged: its mean over all orders of the rows that are equally far away.
"""
