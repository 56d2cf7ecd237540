"""Write gpt2_reference.json: GPT-2's scores and greedy text as transformers computes them."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"
PROMPT = "In 1829, the first boat race on the Thames (near the café) was"

tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
ids = tokenizer(PROMPT, return_tensors="pt").input_ids
with torch.inference_mode():
    scores = model(ids).logits[0, -1, ::1000].tolist()
    (tokens,) = model.generate(ids, max_new_tokens=20, do_sample=False).tolist()
reference = {
    "prompt": PROMPT,
    "every_1000th_score": [round(score, 5) for score in scores],
    "tokens": tokens[ids.shape[1] :],
    "text": tokenizer.decode(tokens),
}
Path(__file__).with_name("gpt2_reference.json").write_text(json.dumps(reference) + "\n")
