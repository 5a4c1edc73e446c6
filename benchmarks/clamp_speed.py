"""Time a clamp's discovery beside the default method's, and decoding beside unsteered. Use an idle machine."""

import argparse
import time

from timing import ratios

import acros
import langfir

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sentences", help="A file of German sentences.")
parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
parser.add_argument("--rounds", type=int, default=11)
flags = parser.parse_args()

model, tokenizer = acros.load_model(flags.model)
vectors = {}
for method in ("clamp", "sae-free"):
    start = time.process_time()
    vectors[method] = langfir.discover(model, tokenizer, flags.sentences, "de", method=method, progress=False)
    print(f"discovery, {method}: {time.process_time() - start:.0f} CPU-seconds", flush=True)


def answer(vector, **options):
    length = {"max_new_tokens": 64, "min_new_tokens": 64}
    langfir.continue_texts(model, tokenizer, ["Why is the sky blue?"], vector, chat=True, **length, **options)


jobs = {
    "unsteered": lambda _: answer(None),
    "clamp": lambda _: answer(vectors["clamp"]),
    "clamp, keep_code": lambda _: answer(vectors["clamp"], keep_code=True),
}
for name, ratio in ratios(jobs, flags.rounds).items():
    print(f"decoding, {name}: {ratio:.3f}")
