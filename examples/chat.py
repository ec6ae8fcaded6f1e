"""Chat with SmolLM2 in its ONNX form. The keys and values of the past stay on the device.

    pip install onnx huggingface_hub "tokenizers>=1"
    python examples/chat.py path/to/model.onnx

The model is `HuggingFaceTB/SmolLM2-135M-Instruct` (Apache-2.0), exported with its past under the
names that optimum gives. Its weights may have 4 bits. Give the file, or its folder. The first run
downloads the tokenizer from Hugging Face. Each line of the input is one message.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import tensorspan.onnx as ort

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
LONGEST_ANSWER = 200


class Conversation:
    """The tokens so far, and the keys and values of those that the model has read."""

    def __init__(self, session: ort.InferenceSession) -> None:
        self.session = session
        self.tokens: list[int] = []
        self.read = 0
        self.past = {
            x.name: ort.OrtValue.ortvalue_from_shape_and_type(
                [1, x.shape[1], 0, x.shape[3]], np.float32
            )
            for x in session.get_inputs()
            if x.name.startswith("past_key_values")
        }
        self.outputs = ["logits", *(x.replace("past_key_values", "present") for x in self.past)]

    def next_token(self) -> int:
        """Have the model read the new tokens, and add the one that it finds the most likely."""
        arrays = {
            "input_ids": np.array([self.tokens[self.read :]], np.int64),
            "position_ids": np.arange(self.read, len(self.tokens), dtype=np.int64)[None],
            "attention_mask": np.ones((1, len(self.tokens)), np.int64),
        }
        feed = {name: ort.OrtValue.ortvalue_from_numpy(x) for name, x in arrays.items()}
        # Unlike `run`, this leaves the results on the device. Only the logits are copied back.
        logits, *present = self.session.run_with_ort_values(self.outputs, feed | self.past)
        self.past, self.read = dict(zip(self.past, present, strict=True)), len(self.tokens)
        self.tokens.append(int(logits.numpy()[0, -1].argmax()))
        return self.tokens[-1]


def encode(text: str) -> list[int]:
    return tokenizer.encode(text).ids


def answer(conversation: Conversation, message: str) -> Iterator[str]:
    """Give the answer to `message` piece by piece."""
    (end,) = encode("<|im_end|>")
    conversation.tokens += encode(f"\n<|im_start|>user\n{message}<|im_end|>\n")
    conversation.tokens += encode("<|im_start|>assistant\n")
    start, shown = len(conversation.tokens), 0
    for _ in range(LONGEST_ANSWER):
        if conversation.next_token() == end:
            return
        # A character may take several tokens, and decodes as U+FFFD until it is complete.
        text = tokenizer.decode(conversation.tokens[start:]).rstrip("\ufffd")
        yield text[shown:]
        shown = len(text)
    conversation.tokens.append(end)


if len(sys.argv) != 2:
    sys.exit(__doc__)
path = Path(sys.argv[1])
tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
# The session chooses devices by cost. To choose them yourself, pass devices=["gpu"], for example.
conversation = Conversation(ort.InferenceSession(path / "model.onnx" if path.is_dir() else path))
conversation.tokens += encode(f"<|im_start|>system\n{SYSTEM}<|im_end|>")
print("> ", end="", flush=True)
for line in sys.stdin:
    for piece in answer(conversation, line.strip()):
        print(piece, end="", flush=True)
    print("\n> ", end="", flush=True)
print()
