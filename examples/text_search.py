"""Search the lines of a text file by meaning.

pip install ".[examples]"
python examples/text_search.py notes.hdb "my card never came" --lines notes.txt
python examples/text_search.py notes.hdb "what does a transfer cost?"

That finds the nearest neighbours of the query's embedding. If each line is a label, a tab and a
text, --labelled learns codes under which the lines of the query's class come first.

python examples/text_search.py tickets.hdb "my card never came" --lines tickets.tsv --labelled
"""

import argparse
from pathlib import Path

from minilm import embed

from hashdb import HashIndex

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("index", type=Path)
parser.add_argument("query")
parser.add_argument("--lines", type=Path, help="build the index from this file, a text a line")
parser.add_argument("--labelled", action="store_true", help="lines begin with a label and a tab")
arguments = parser.parse_args()

if arguments.lines:
    lines = arguments.lines.read_text(encoding="utf-8-sig").split("\n")
    numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
    texts = [lines[number - 1] for number in numbers]
    if not arguments.labelled:
        how = {"metric": "cosine"}
    elif all("\t" in text for text in texts):
        labels, texts = zip(*(text.split("\t", 1) for text in texts), strict=True)
        how = {"labels": labels}
    else:
        parser.error("with --labelled every line needs a label, a tab and a text")
    HashIndex.build(
        arguments.index, embed(list(texts)), ids=numbers, documents=texts, **how
    ).close()

with HashIndex.open(arguments.index, readonly=True) as index:
    query = embed([arguments.query])[0]
    if index.label_kind:
        guess = index.classify(query)
        print(f"class {guess.labels}, with confidence {guess.confidence:.2f}")
    hits = index.search(query, k=5, include="documents")
for line, distance, text in zip(hits.ids, hits.distances, hits.documents, strict=True):
    print(f"{round(float(distance), 2):<5g} line {line}: {text}")
