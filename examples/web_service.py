"""A search service with several worker processes, beside a writer. Run each in its own terminal:

    pip install flask gunicorn
    python examples/web_service.py digits.hdb
    gunicorn --workers 4 --bind 127.0.0.1:8000 'examples.web_service:create_app("digits.hdb")'
    curl 'http://127.0.0.1:8000/similar/7?k=3'

Every request sees the writer's newest commit; nothing is reloaded or restarted.
"""

import argparse
import time
from pathlib import Path

from flask import Flask, abort, request

from hashdb import HashIndex, UnknownIdError

MAX_HITS = 100


def create_app(path):
    index = HashIndex.open(path, readonly=True, threads=1)  # the workers share the cores
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = 1 << 20

    def answer(**query):
        k = min(request.args.get("k", 10, type=int), MAX_HITS)
        hits = index.search(**query, k=k, include="labels")
        return {name: getattr(hits, name).tolist() for name in ("ids", "distances", "labels")}

    @app.get("/similar/<int:id>")
    def similar(id):
        return answer(codes=index.get([id]).codes[0])

    @app.post("/search")
    def search():
        """Takes JSON such as {"vector": [0, 5, 13, ...], "where": {"label": 3}}."""
        body = request.get_json()
        if not isinstance(body, dict):
            abort(400)
        return answer(Q=body.get("vector"), where=body.get("where"))

    @app.errorhandler(UnknownIdError)
    @app.errorhandler(ValueError)
    @app.errorhandler(TypeError)
    def refuse(error):
        return {"error": str(error)}, 404 if isinstance(error, UnknownIdError) else 400

    return app


def write(path, pause):
    """Index the first 1,000 of scikit-learn's digits, then add the others a few at a time."""
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    if not path.exists():
        HashIndex.build(path, X[:1000], y[:1000]).close()
    with HashIndex.open(path) as index:
        for start in range(len(index), len(X), 10):
            index.add(X[start : start + 10], labels=y[start : start + 10])
            print(f"{len(index):,} rows", flush=True)
            time.sleep(pause)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=write.__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--pause", type=float, default=1, help="seconds between batches")
    write(**vars(parser.parse_args()))
