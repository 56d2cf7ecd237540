"""Write minilm_reference.json: all-MiniLM-L6-v2's embeddings as transformers computes them."""

import json
from pathlib import Path

import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The quick brown fox jumps over the lazy dog, twice, and then has a long rest in the sun.",
    "Hello!",
    "Où est la bibliothèque? 图书馆在哪里",
    "This one is cut off at the longest input. " * 30,
]

tokens = AutoTokenizer.from_pretrained(MODEL)(
    SENTENCES, padding=True, truncation=True, max_length=256, return_tensors="pt"
)
with torch.inference_mode():
    states = AutoModel.from_pretrained(MODEL)(**tokens).last_hidden_state
    embeddings = torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(1))
rounded = [[round(value, 7) for value in row] for row in embeddings.tolist()]
Path(__file__).with_name("minilm_reference.json").write_text(
    json.dumps({"sentences": SENTENCES, "embeddings": rounded}) + "\n"
)
