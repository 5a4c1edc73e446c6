"""Time discovery, and steered generation beside unsteered and the steering-vectors package. Use an idle machine."""

import argparse
import contextlib
import time

import steering_vectors
from timing import ratios

import acros
import langfir
from acros.loading import load_model
from acros_common.samples import sample_path
from langfir.activations.layers import layer_at

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
parser.add_argument("--rounds", type=int, default=15)
flags = parser.parse_args()

model, tokenizer = load_model(flags.model)
sentences = acros.read_texts(sample_path("sentences.tsv"), column="de")
start = time.perf_counter()
vector = langfir.discover(model, tokenizer, sentences, "de", layer=layer_at(model, 0.7), progress=False)
print(f"discovery at a given layer, choosing the scale: {time.perf_counter() - start:.1f} s")

theirs = steering_vectors.SteeringVector({vector.layer: vector.scale * vector.direction.to(model.device)})
inputs = tokenizer("The weather in the mountains", return_tensors="pt").to(model.device)


def generate(steering):
    with steering:
        model.generate(**inputs, max_new_tokens=32, min_new_tokens=32, pad_token_id=tokenizer.eos_token_id)


jobs = {
    "unsteered": lambda _: generate(contextlib.nullcontext()),
    "langfir": lambda _: generate(vector.apply(model)),
    "steering-vectors": lambda _: generate(theirs.apply(model, min_token_index=-1)),
}
for name, ratio in ratios(jobs, flags.rounds).items():
    print(f"{name}: {ratio:.3f}")
