"""Compiling and running machine code, and the bit planes that it works on."""
