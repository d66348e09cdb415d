"""The text model of the examples: all-MiniLM-L6-v2, run without torch.

It needs hashdb's extra `examples`. The first use downloads 23 MB from the Hugging Face hub.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer, Truncation

MODEL = "Xenova/all-MiniLM-L6-v2"

_tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
_tokenizer.padding, _tokenizer.truncation = None, Truncation(max_length=256)
_session = InferenceSession(hf_hub_download(MODEL, "onnx/model_quantized.onnx"))


def embed(texts):
    """A vector for each text: the mean of the model's outputs for its tokens."""
    vectors = np.empty((len(texts), 384), np.float32)
    for row, encoding in enumerate(_tokenizer.compile().encode_batch(texts)):
        ids = np.array([encoding.ids])
        inputs = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors[row] = _session.run(None, {"input_ids": ids, **inputs})[0][0].mean(axis=0)
    return vectors
