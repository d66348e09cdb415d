"""Real embeddings for the benchmarks of true neighbours, made once and kept as `.npz` files.

    python -m tools.embeddings definitions definitions.npz

Each file holds the rows `X` and held-out queries `Xq`. Models come from the Hugging Face hub.

`definitions` also needs Debian's `wordnet-base` (Princeton University) and `dict-gcide` (the GNU
Collaborative International Dictionary of English). It adds `Xo`, WordNet's example sentences,
which are queries of another kind, and `y`, the lexicographer file of each gloss or else -1.
"""

import argparse
import gzip
import re
from functools import partial
from pathlib import Path

import numpy as np

N_QUERIES = 2000
TEXT_MODEL, MAX_TOKENS, BATCH = "Xenova/all-MiniLM-L6-v2", 48, 64
WORDNET, GCIDE = Path("/usr/share/wordnet"), Path("/usr/share/dictd/gcide.dict.dz")


def embed(texts):
    """Mean-pooled, normalised MiniLM embeddings."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(TEXT_MODEL, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
    tokens = [encoding.ids for encoding in tokenizer.compile().encode_batch(texts)]
    session = InferenceSession(hf_hub_download(TEXT_MODEL, "onnx/model_quantized.onnx"))
    lengths = np.array(list(map(len, tokens)))
    vectors = np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):  # texts of one length need no padding
        same = np.flatnonzero(lengths == length)
        for rows in np.split(same, range(BATCH, len(same), BATCH)):
            ids = np.array([tokens[row] for row in rows])
            inputs = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors[rows] = session.run(None, {"input_ids": ids, **inputs})[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def wordnet():
    """The glosses, the lexicographer file of each, and the example sentences."""
    glosses, classes, examples = [], [], []
    for part in ("noun", "verb", "adj", "adv"):
        for line in (WORDNET / f"data.{part}").read_text().splitlines():
            if not line.startswith(" "):
                head, _, text = line.partition(" | ")
                glosses.append(text.partition('"')[0].strip("; "))
                classes.append(int(head.split()[1]))
                examples += re.findall(r'"([^"]+)"', text)
    return glosses, classes, examples


def gcide():
    """The dictionary's paragraphs, without pronunciations and notes in brackets."""
    text = gzip.decompress(GCIDE.read_bytes()).decode(errors="replace")
    plain = (re.sub(r"\\[^\\]*\\|\[[^\]]*\]|[{}]", "", part) for part in text.split("\n\n"))
    return [text for part in plain if len(text := " ".join(part.split())) >= 30]


def definitions():
    glosses, classes, examples = wordnet()
    vectors = embed(glosses + gcide())
    labels = np.full(len(vectors), -1)
    labels[: len(classes)] = classes
    others = np.random.default_rng(0).permutation(examples)[:N_QUERIES].tolist()
    return {**_hold_out(X=vectors, y=labels), "Xo": embed(others)}


def tokens(model, tensor):
    """A language model's table of token embeddings, whose lengths are unequal."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as file:
        return _hold_out(X=file.get_tensor(tensor).astype(np.float32))


def patches():
    """Patches of 8 × 8 pixels, two pixels apart, from scikit-learn's two sample photographs."""
    from sklearn.datasets import load_sample_images

    photos = np.array(load_sample_images().images, np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(photos, (8, 8), (1, 2))[:, ::2, ::2]
    return _hold_out(X=windows.reshape(-1, 192))


def _hold_out(**arrays):
    """Take out random rows as queries. The others stay in their order."""
    is_query = np.random.default_rng(0).permutation(len(arrays["X"])) < N_QUERIES
    queries = np.random.default_rng(1).permutation(np.flatnonzero(is_query))
    base = {name: array[~is_query] for name, array in arrays.items()}
    return base | {f"{name}q": array[queries] for name, array in arrays.items()}


SETS = {
    "definitions": definitions,
    "gpt2-tokens": partial(tokens, "openai-community/gpt2", "wte.weight"),
    "t5-tokens": partial(tokens, "google-t5/t5-small", "shared.weight"),
    "patches": patches,
}


def main():
    parser = argparse.ArgumentParser(description="Write a set of real embeddings.")
    parser.add_argument("name", choices=SETS)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    np.savez(options.file, **SETS[options.name]())


if __name__ == "__main__":
    main()
