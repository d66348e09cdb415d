"""Search the lines of a text file by meaning, with a sentence-transformers model.

pip install sentence-transformers
python examples/text_search.py notes.hdb "my card never came" --lines notes.txt
python examples/text_search.py notes.hdb "what does a transfer cost?"
"""

import argparse
from pathlib import Path

from sentence_transformers import SentenceTransformer

from hashdb import HashIndex

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("index", type=Path)
parser.add_argument("query")
parser.add_argument("--lines", type=Path, help="build the index from this file, a text a line")
arguments = parser.parse_args()

embedder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

if arguments.lines:
    lines = arguments.lines.read_text(encoding="utf-8-sig").split("\n")
    texts = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    HashIndex.build(
        arguments.index,
        embedder.encode(list(texts.values())),
        ids=list(texts),
        metadata={"text": list(texts.values())},
        n_bits=128,
        keep_vectors=True,
    ).close()

# The codes find 100 candidates, and the kept vectors put those in order.
with HashIndex.open(arguments.index, readonly=True) as index:
    query = embedder.encode(arguments.query)
    hits = index.search(query, k=5, rerank=100, metric="cosine", include="metadata")
for line, score, metadata in zip(hits.ids, hits.scores, hits.metadata, strict=True):
    print(f"{score:.2f}  line {line}: {metadata['text']}")
