"""Time each use of the senses on a quantized backbone, and print the process's peak memory after each."""

import argparse
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

import acros
from acros.cli.induce import induce
from acros.trainer.dry_run import peak_memory
from acros_common.models.generation import greedy_options


@contextmanager
def measuring(work: str) -> Iterator[None]:
    """Print how long the block took."""
    start = time.perf_counter()
    yield
    gigabytes = peak_memory(torch.device("cpu")) / 1e9
    print(f"{work}: {time.perf_counter() - start:.0f} s; peak so far {gigabytes:.1f} GB", flush=True)


def main() -> None:
    """Build dictionary senses, and use them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    flags = parser.parse_args()

    with measuring("load in 4 bits, build and save"):
        options = {"preset": "dictionary", "quantize": "4bit", "save_backbone": False}
        model = induce([], model=flags.model, output_dir=flags.output_dir, **options).model
    tokenizer = model.tokenizer
    with measuring("compare two sentences"):
        texts = ["She sat on the bank of the river.", "The bank approved her loan."]
        for senses in acros.compare_senses(model, tokenizer, texts, "bank"):
            print(f"{senses[0].share:.0%}", *senses[0].neighbours)
    with measuring("read_as"):
        edit = acros.read_as(model, tokenizer, "bank", "the edge of a river")
    inputs = tokenizer("They walked to the bank and", return_tensors="pt")
    with measuring("generate 6 tokens under the edit"):
        print(tokenizer.decode(acros.generate(model, edit, **inputs, **greedy_options(model), max_new_tokens=6)[0]))


if __name__ == "__main__":
    main()
