"""Exact Hamming search: arrays and addresses in, arrays out. Knows nothing of storage."""
