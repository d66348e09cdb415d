"""Time `hashdb ingest` against just reading and encoding the same file, and watch its memory.

python -m tools.bench.ingest [--rows N] [--runs N] [--folder PATH]

Both sides are new processes on a warm page cache, and each time is the best of the runs. Memory
is the peak of the resident pages that no file backs. Ten times the rows are ten hard links.
The text files have a tenth of the rows, and PyArrow reads them on the other side.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from hashdb import ILH, HashIndex
from tools.bench.data import scratch, shuffled_ids
from tools.bench.timing import count, describe_machine, duration, row, table

WIDTH, FACTORS, CHUNK = 384, 12, 100_000
FIELDS = ["id", "label", "price"]
CLASSES = 10  # so few make the model cheap, and the index's own work weighs most
# A title, the file, the fields to read too, and whether to run ten times the rows.
CASES = [
    (".npy", "rows.npy", [], False),
    ("Parquet", "rows.parquet", [], True),
    ("Parquet with text ids, labels and a float", "rows.parquet", FIELDS, False),
    ("CSV with the same fields", "rows.csv", FIELDS, False),
    ("JSON Lines with the same fields", "rows.jsonl", FIELDS, False),
]
READ_AND_ENCODE = """
import sys
import numpy as np
from hashdb import Encoder

model, file = Encoder.load(sys.argv[1]), sys.argv[2]
if file.endswith(".npy"):
    model.encode(np.load(file, mmap_mode="r"))
elif file.endswith(".csv"):
    from pyarrow import csv

    names = [f"e{n}" for n in range(model.n_features)]
    types = csv.ConvertOptions(column_types=dict.fromkeys(names, "float32"))
    for batch in csv.open_csv(file, csv.ReadOptions(block_size=16 << 20), None, types):
        model.encode(np.asarray(batch.select(names).to_tensor()))
elif file.endswith(".jsonl"):
    from pyarrow import json

    for batch in json.open_json(file, json.ReadOptions(block_size=16 << 20)):
        model.encode(batch["vector"].flatten().to_numpy().reshape(len(batch), -1))
else:
    from pyarrow.parquet import ParquetFile

    rows = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)  # faster than the defaults
    for batch in rows.iter_batches(8192, columns=sys.argv[3:]):
        model.encode(batch["vector"].flatten().to_numpy().reshape(len(batch), -1))
"""


def write_inputs(folder, n_rows):
    """Vectors around class centres in each format, and the default model trained on them.

    They vary along few directions, as embeddings do.
    """
    rng = np.random.default_rng(0)
    centres = 2 * rng.standard_normal((CLASSES, FACTORS), np.float32)
    mixing = rng.standard_normal((FACTORS, WIDTH), np.float32)
    labels, ids = rng.integers(CLASSES, size=n_rows), shuffled_ids(n_rows)
    X = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, (n_rows, WIDTH))
    writer = None
    for start in range(0, n_rows, CHUNK):
        some = slice(start, start + CHUNK)
        factors = centres[labels[some]]
        factors += rng.standard_normal(factors.shape, np.float32)
        X[some] = factors @ mixing + rng.standard_normal(X[some].shape, np.float32) / 4
        vectors = pa.FixedSizeListArray.from_arrays(pa.array(np.asarray(X[some]).ravel()), WIDTH)
        columns = {"id": ids[some], "label": labels[some], "price": rng.random(len(vectors))}
        part = pa.table(columns | {"vector": vectors})
        writer = writer or pq.ParquetWriter(folder / "rows.parquet", part.schema)
        writer.write_table(part)
    writer.close()
    write_text(folder, next(pq.ParquetFile(folder / "rows.parquet").iter_batches(n_rows // 10)))
    ILH(random_state=0).fit(X[:20_000], labels[:20_000]).save(folder / "model")


def write_text(folder, rows):
    fields, vectors = rows.select(FIELDS), rows["vector"]
    matrix = vectors.flatten().to_numpy().reshape(len(rows), WIDTH)
    wide = fields.to_pydict() | {f"e{n}": matrix[:, n] for n in range(WIDTH)}
    pa.csv.write_csv(pa.table(wide), folder / "rows.csv")
    numbers = pc.binary_join(vectors.cast(pa.list_(pa.float32())).cast(pa.list_(pa.string())), ",")
    with (folder / "rows.jsonl").open("w") as file:
        for own, text in zip(fields.to_pylist(), numbers.to_pylist(), strict=True):
            file.write(f'{json.dumps(own)[:-1]}, "vector": [{text}]}}\n')


def run(*arguments):
    """The seconds and the peak private memory of a Python process."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as child:
        watched = psutil.Process(child.pid)
        while child.poll() is None:
            memory = watched.memory_info()
            peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.01)
    if child.returncode:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, peak


def ingest(folder, files, options, n_rows):
    index = folder / "index"
    shutil.rmtree(index, ignore_errors=True)
    HashIndex.create(index, ILH.load(folder / "model")).close()
    measured = run("-m", "hashdb", "ingest", index, *files, *options)
    with HashIndex.open(index) as filled:
        assert len(filled) == n_rows
    return measured


def ten_links(file):
    links = [file.with_stem(f"link{number}") for number in range(10)]
    for link in links:
        link.unlink(missing_ok=True)
        link.hardlink_to(file)
    return links


def measure(folder, n_rows, runs, name, fields, tenfold):
    file = folder / name
    ignored = FIELDS if name == "rows.parquet" and not fields else []
    options = [f"--ignore-column={column}" for column in ignored]
    plain = ("-c", READ_AND_ENCODE, folder / "model", file, "vector", *fields)
    pairs = [(run(*plain), ingest(folder, [file], options, n_rows)) for _ in range(runs)]
    theirs, ours = (min(pair[side][0] for pair in pairs) for side in (0, 1))
    memory = [max(pair[1][1] for pair in pairs)]
    if tenfold:
        memory.append(ingest(folder, ten_links(file), options, 10 * n_rows)[1])
    sizes = [f"{n_bytes / 1e6:.0f} MB" for n_bytes in memory] + ["not run"] * (not tenfold)
    return duration(theirs), duration(ours), f"{ours / theirs:.2f}×", *sizes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--folder", type=Path, help="keep the input files here, for later runs")
    arguments = parser.parse_args()
    describe_machine("pyarrow")
    n_rows = arguments.rows
    print(f"{count(n_rows)} × {WIDTH} float32, the default model at 64 bits")
    table("Input", "Rows", "Read and encode", "Ingest", "Ratio", "Memory", "At 10× the rows")
    with scratch() as temporary:
        folder = (arguments.folder or temporary) / str(n_rows)
        if not (folder / "model").exists():
            folder.mkdir(parents=True, exist_ok=True)
            write_inputs(folder, n_rows)
        for title, name, *case in CASES:
            own = n_rows // 10 if name.endswith((".csv", ".jsonl")) else n_rows
            row(title, count(own), *measure(folder, own, arguments.runs, name, *case))


if __name__ == "__main__":
    main()
