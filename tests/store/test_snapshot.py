"""What the readers of one commit share."""

from hashdb import HashIndex


def test_of_two_readers_that_derive_a_value_the_first_wins(tmp_path):
    """Kernels may hold the address of the first result, so it must never be replaced."""
    results = []

    def derive(view):
        results.append(own := object())
        if len(results) == 1:  # another reader overtakes this one
            view.once(derive)
        return own

    with HashIndex.create(tmp_path / "index") as index:
        assert index._read(lambda view: view.once(derive)) is results[1]
