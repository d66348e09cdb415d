"""Search a folder of .txt and .md files by meaning, and keep the index in step with it.

pip install ".[examples]"
python examples/folder_search.py docs.hdb docs "what happens in a crash?"

Each run embeds the files that are new or changed, and forgets those that are gone.
"""

import argparse
import hashlib
import textwrap
from pathlib import Path

from minilm import embed

from hashdb import HashIndex

PASSAGE_CHARACTERS = 800  # about what the model reads of a text


def passages(text):
    paragraphs = (" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    return [part for each in paragraphs for part in textwrap.wrap(each, PASSAGE_CHARACTERS)]


def synchronise(index, folder):
    firsts = index.batches(where={"passage": 0})
    known = {row["file"]: row["digest"] for rows in firsts for row in rows.metadata}
    for path in sorted([*folder.rglob("*.txt"), *folder.rglob("*.md")]):
        name, text = path.relative_to(folder).as_posix(), path.read_text("utf-8-sig")
        digest, texts = hashlib.sha256(text.encode()).hexdigest(), passages(text)
        if not texts or known.pop(name, None) == digest:
            continue
        vectors = embed(texts)
        # After a kill between these two commits the file is unknown, so the next run adds it.
        index.delete(where={"file": name})
        index.add(
            vectors,
            ids=[f"{name}#{number}" for number in range(len(texts))],
            documents=texts,
            metadata={"file": name, "passage": range(len(texts)), "digest": digest},
        )
        print(f"indexed {name}")
    for name in known:
        index.delete(where={"file": name})
        print(f"forgot {name}")


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("index", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("queries", nargs="*")
arguments = parser.parse_args()
if not arguments.folder.is_dir():
    parser.error(f"{arguments.folder} is no folder")

if not arguments.index.exists():
    HashIndex.create(arguments.index, metric="cosine").close()
with HashIndex.open(arguments.index) as index:
    synchronise(index, arguments.folder)
    for query in arguments.queries:
        hits = index.search(embed([query])[0], k=3, include=["documents", "metadata"])
        print(query)
        for distance, text, row in zip(hits.distances, hits.documents, hits.metadata, strict=True):
            print(f"  {1 - distance:.2f}  {row['file']}: {textwrap.shorten(text, 200)}")
