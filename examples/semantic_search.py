"""Find the sentences that are nearest in meaning to a question, with MiniLM in its ONNX form.

    pip install onnx huggingface_hub "tokenizers>=1"
    python examples/semantic_search.py "How do I keep bread fresh?"

The first run downloads the model (90 MB, Apache-2.0) from Hugging Face.
"""

import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

from tensorspan.onnx import InferenceSession

MODEL = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A loaf goes stale more slowly in a paper bag, at room temperature.",
    "The night train to Vienna leaves from platform four.",
    "Tomato plants need six hours of sun and steady watering.",
    "A graphics card multiplies large matrices much faster than a processor.",
    "Puppies should be vaccinated at about eight weeks of age.",
    "The central bank raised its interest rate to slow inflation.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
# The session chooses devices by cost. To choose them yourself, pass devices=["gpu"], for example.
session = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))


def embed(texts: list[str]) -> np.ndarray:
    """Return a vector of length 1 for each text, in the direction of its tokens' mean."""
    encodings = tokenizer.encode_batch(texts, padding=Padding())
    mask = np.array([x.attention_mask for x in encodings], np.int64)
    feed = {
        "input_ids": [x.ids for x in encodings],
        "token_type_ids": [x.type_ids for x in encodings],
        "attention_mask": mask,
    }
    (states,) = session.run(["last_hidden_state"], feed)
    sums = (states * mask[..., None]).sum(axis=1)  # The mask leaves out the padding.
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


question = " ".join(sys.argv[1:]) or "How do I keep bread fresh?"
similarities = embed(SENTENCES) @ embed([question])[0]
print(question)
for i in np.argsort(-similarities)[:3]:
    print(f"{similarities[i]:6.2f}  {SENTENCES[i]}")
