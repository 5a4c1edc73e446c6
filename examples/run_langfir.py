"""Steer a model into other languages, from 100 model-written sentences of each. Optional: a model, then languages."""

import sys

import acros
import langfir
from acros import load_model
from acros.samples import sample_path

name, *languages = sys.argv[1:] or ["HuggingFaceTB/SmolLM2-360M"]
model, tokenizer = load_model(name)
prompts = ["The weather in the mountains", "My favourite thing about this city is"]

vectors = {}
for language in languages or ["es"]:
    sentences = acros.read_texts(sample_path("sentences.tsv"), column=language)
    vectors[language] = langfir.discover(model, tokenizer, sentences, language=language)
    print(f"{vectors[language]}\n  saved to {vectors[language].save_pretrained('runs/vectors')}")

for label, vector in {"unsteered": None, **vectors}.items():
    for prompt, text in zip(prompts, langfir.continue_texts(model, tokenizer, prompts, vector), strict=True):
        print(f"\n[{label}] {prompt}{text}")
