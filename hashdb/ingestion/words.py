"""The reader of word vectors, as GloVe, word2vec and fastText write them in text."""

import re
from itertools import batched, islice
from pathlib import Path

import pyarrow as pa

from hashdb.errors import argument
from hashdb.ingestion.dialect import NUMBER, counts_from
from hashdb.ingestion.escaping import ID, VECTOR
from hashdb.ingestion.options import ReadOptions
from hashdb.ingestion.table import Chunks, Table


def open_words(path: Path, options: ReadOptions) -> Table | None:
    """Lines of a word and its numbers, perhaps under a line that counts both; else None."""
    usual = {**options.usual, "metadata": ()}
    roles = repr((options.id_column, options.label_column, options.vector_column, usual))
    if options.separator or options.header or re.search(r"'column[\d*]", roles):
        return None  # the caller reads it as a table of numbered columns
    skip = options.skip_rows or 0
    with path.open(encoding="utf-8-sig") as file:
        head = [line.rstrip(" \n").split(" ") for line in islice(file, skip, skip + 20)]
    counts = head[0] if head and len(head[0]) == 2 and "".join(head[0]).isdecimal() else None
    head = [row for row in head[bool(counts) :] if row != [""]]
    width = len(head[0]) - 1 if head else 0
    if width < 2 or not all(map(NUMBER.fullmatch, head[0][1:])) or counts_from(head[0][1:]) == 0:
        return None
    if int(counts[1]) != width if counts else all(NUMBER.fullmatch(row[0] or "0") for row in head):
        return None

    def split(line: str) -> tuple[str, str]:
        word, _, numbers = line.partition(" ")
        while numbers.count(" ") >= width and not NUMBER.fullmatch(more := numbers.split(" ")[0]):
            word, numbers = f"{word} {more}", numbers[len(more) + 1 :]  # GloVe has a few such
        return word, numbers

    def read(names: list[str], size: int) -> Chunks:
        n_rows = 0
        with path.open(encoding="utf-8-sig") as file:
            lines = (line.rstrip(" \n") for line in islice(file, skip + bool(counts), None))
            for rows in batched(map(split, filter(None, lines)), size, strict=False):
                columns = dict(zip((ID, VECTOR), zip(*rows, strict=True), strict=True))
                yield {name: pa.array(columns[name], pa.large_string()) for name in names}
                n_rows += len(rows)
        if counts and int(counts[0]) != n_rows:
            advice = f"if that is meant, pass {argument('skip_rows', skip + 1)}"
            raise ValueError(
                f"it has {n_rows} words, but its first line counts {counts[0]}; {advice}"
            )

    types, row_bytes = {ID: pa.large_string()}, len(" ".join(head[0]))
    return Table({ID: "other", VECTOR: "floats"}, read, types, row_bytes=row_bytes)
