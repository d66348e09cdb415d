"""The scripts in examples/, on small inputs."""

import gzip
import json
import runpy
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageColor
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import HashingVectorizer

from hashdb import HashIndex

ROOT = Path(__file__).parents[1]
X, y = load_digits(return_X_y=True)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(name, *arguments, **replaced):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), replaced, "__main__")

    monkeypatch.chdir(tmp_path)
    return run


def interrupt(*_, **__):
    raise KeyboardInterrupt


def test_image_search_draws_queries_and_mostly_right_hits(run):
    images = np.pad(15 * X.reshape(-1, 8, 8), [(0, 0), (10, 10), (10, 10)]).astype(np.uint8)
    for part, rows in {"train": slice(600), "t10k": slice(600, 700)}.items():
        pixels, labels = images[rows].tobytes(), y[rows].astype(np.uint8).tobytes()
        Path(f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels))
        Path(f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels))
    run("image_search.py", "images.hdb", "sheet.png", "--data", ".")
    with Image.open("sheet.png") as sheet:
        frames = np.asarray(sheet)[::68, ::68]
    assert frames.shape == (10, 13, 3)
    assert (frames[:, 0] == ImageColor.getrgb("royalblue")).all()
    assert (frames[:, 1:] == 255).all(axis=2).mean() > 0.7


@pytest.fixture
def word_counts(monkeypatch):
    """Counts of words take the place of the text model, which needs a download."""
    embed = HashingVectorizer(n_features=256).transform
    module = SimpleNamespace(embed=lambda texts: embed(texts).toarray())
    monkeypatch.setitem(sys.modules, "minilm", module)


def test_text_search_finds_a_line(run, word_counts, capsys):
    Path("notes.txt").write_text("red apples\n\nmy card never came\ncold rain\n")
    run("text_search.py", "notes.hdb", "cold rain", "--lines", "notes.txt")
    assert capsys.readouterr().out.startswith("0     line 4: cold rain\n")
    run("text_search.py", "notes.hdb", "card")
    assert "line 3: my card never came" in capsys.readouterr().out.splitlines()[0]


def test_text_search_learns_from_labels(run, word_counts, capsys):
    words = {"bank": "card", "weather": "rain"}
    lines = [f"{label}\t{word} note{n}" for n in range(20) for label, word in words.items()]
    Path("notes.tsv").write_text("\n".join(lines))
    run("text_search.py", "notes.hdb", "rain", "--lines", "notes.tsv", "--labelled")
    guess, *hits = capsys.readouterr().out.splitlines()
    assert guess.startswith("class weather") and sum(": rain " in hit for hit in hits) == 5


def test_folder_search_follows_its_files(run, word_counts, capsys):
    def search(query):
        run("folder_search.py", "notes.hdb", "notes", query)
        return capsys.readouterr().out.splitlines()

    Path("notes/deep").mkdir(parents=True)
    Path("notes/a.txt").write_text("red apples\n\ncold\nrain")
    Path("notes/deep/b.md").write_text("my card")
    done = ["indexed a.txt", "indexed deep/b.md"]
    assert search("cold rain")[:4] == [*done, "cold rain", "  1.00  a.txt: cold rain"]
    assert search("my card")[:2] == ["my card", "  1.00  deep/b.md: my card"]
    Path("notes/a.txt").write_text("warm sun")
    Path("notes/deep/b.md").unlink()
    done = ["indexed a.txt", "forgot deep/b.md"]
    assert search("warm sun") == [*done, "warm sun", "  1.00  a.txt: warm sun"]


def test_batch_ingestion_goes_on_where_it_stopped(run):
    arguments = ("batch_ingestion.py", "items.hdb", "items.db", "--batch-size", "500")
    with pytest.raises(KeyboardInterrupt):
        run(*arguments, "--make-sample", print=interrupt)
    with HashIndex.open("items.hdb") as index:
        assert len(index) == 500
        with closing(sqlite3.connect("items.db")) as database, database:
            database.execute("INSERT INTO items SELECT NULL, kind, vector FROM items WHERE id = 1")
        run(*arguments)
        rows = next(index.batches())
        assert rows.ids.tolist() == list(range(1, 1799))
        assert (rows.codes == index.encode(np.vstack([X, X[:1]]))).all()


@pytest.fixture
def ask(run, tmp_path):
    """Sends a request to two gunicorn workers, which serve the writer's first batch."""
    with pytest.raises(KeyboardInterrupt):
        run("web_service.py", "digits.hdb", print=interrupt)
    app = f"examples.web_service:create_app({str(tmp_path / 'digits.hdb')!r})"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, descriptor = listener.getsockname(), listener.fileno()
        command = [sys.executable, "-m", "gunicorn", "--workers", "2", "--preload", app]
        command += ["--bind", f"fd://{descriptor}", "--timeout", "300", "--no-control-socket"]
        server = subprocess.Popen(command, cwd=ROOT, pass_fds=[descriptor])

    def ask(url, body=None):
        with closing(HTTPConnection(*address, timeout=300)) as connection:
            method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
            connection.request(method, url, text, {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)

    yield ask
    server.terminate()
    server.wait()


def test_the_web_service_follows_its_writer(run, ask):
    assert ask("/similar/1796")[0] == 404
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(run, "web_service.py", "digits.hdb", "--pause", "0")
        for id in range(30):
            status, hits = ask(f"/similar/{id}?k=3")
            assert (status, hits["distances"][0], hits["labels"][0]) == (200, 0, y[id])
        writer.result()
    status, hits = ask("/search?k=1000", {"vector": X[1796].tolist(), "where": {"label": 8}})
    assert 1796 in hits["ids"] and hits["labels"] == [8] * 100
    status, refusal = ask("/search", {"vector": [1, 2]})
    assert status == 400 and "2 features" in refusal["error"]
