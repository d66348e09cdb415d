"""Search Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), and draw each query beside its hits.

pip install pillow
apt install dataset-fashion-mnist    # or pass a folder with its four .gz files as --data
python examples/image_search.py fashion.hdb sheet.png
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from hashdb import HashIndex

SIDE, CELL, HITS = 28, 68, 12


def read_images(folder, part):
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, SIDE * SIDE)
    return pixels, np.frombuffer(labels, np.uint8, offset=8)


def tile(pixels, frame):
    image = Image.fromarray(255 - pixels.reshape(SIDE, SIDE)).resize((2 * SIDE, 2 * SIDE))
    return ImageOps.expand(image.convert("RGB"), border=3, fill=frame)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("index", type=Path)
parser.add_argument("sheet", type=Path)
parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
arguments = parser.parse_args()

images, labels = read_images(arguments.data, "train")
queries, query_labels = read_images(arguments.data, "t10k")
if not arguments.index.exists():
    HashIndex.build(arguments.index, images, labels).close()  # ids are the images' row numbers

shown = np.unique(query_labels, return_index=True)[1]  # the first query of each class
with HashIndex.open(arguments.index, readonly=True) as index:
    print(index.evaluate(queries, query_labels, k=HITS))
    hits = index.search(queries[shown], k=HITS)

# A row for each query: the query in blue, then its hits, in red if they are of another class.
sheet = Image.new("RGB", ((HITS + 1) * CELL, len(shown) * CELL), "white")
for row, (query, ids) in enumerate(zip(shown, hits.ids, strict=True)):
    sheet.paste(tile(queries[query], "royalblue"), (0, row * CELL))
    for column, id in enumerate(ids, 1):
        frame = "white" if labels[id] == query_labels[query] else "crimson"
        sheet.paste(tile(images[id], frame), (column * CELL, row * CELL))
sheet.save(arguments.sheet)
