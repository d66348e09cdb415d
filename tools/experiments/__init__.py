"""The two papers' experiments. docs/experiments.md holds the results."""
