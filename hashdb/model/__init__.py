"""A fitted model as plain arrays, which encodes without scikit-learn."""
