"""Time a clamp's discovery beside an added vector's, and steering every token beside none. Use an idle machine."""

import argparse
import time

from timing import ratios

import acros
import langfir

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sentences", help="A file of German sentences.")
parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
parser.add_argument("--rounds", type=int, default=21)
flags = parser.parse_args()

model, tokenizer = acros.load_model(flags.model)
vectors = {}
for method in ("clamp", "sae-free"):
    start = time.process_time()
    vectors[method] = langfir.discover(model, tokenizer, flags.sentences, "de", method=method, progress=False)
    print(f"discovery, {method}: {time.process_time() - start:.0f} CPU-seconds", flush=True)


def answer(model, vector=None, **options):
    length = {"max_new_tokens": 16, "min_new_tokens": 16}  # Many short rounds even out a busy host.
    langfir.continue_texts(model, tokenizer, ["Why is the sky blue?"], vector, chat=True, **length, **options)


jobs = {
    "unsteered": lambda _: answer(model),
    "unsteered again": lambda _: answer(model),
    "clamp": lambda _: answer(model, vectors["clamp"], guard=False),
    "clamp, keep_code": lambda _: answer(model, vectors["clamp"], guard=False, keep_code=True),
}
for name, ratio in ratios(jobs, flags.rounds).items():
    print(f"decoding, {name}: {ratio:.3f}")
