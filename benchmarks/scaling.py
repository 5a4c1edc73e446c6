"""Time and peak memory at a usual input and at ten times that, each in a process of its own.

python benchmarks/scaling.py TEXT.jsonl.gz ENGLISH TRANSLATIONS
"""

import gzip
import itertools
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoTokenizer

import acros
import langfir
from acros.loading import load_model
from acros.trainer import SensiaArguments
from acros.trainer.memory import peak_memory
from acros_common.data.pairs import Pair

MODEL = "EleutherAI/pythia-70m"

#: What is timed. A case makes it from how many times the usual input to take, and from an empty folder.
Work = Callable[[], object]
Case = Callable[[int, str], Work]


def numbered_pairs(count: int) -> list[Pair]:
    """Return `count` pairs from the two files, numbered, so that none is dropped as a repeat."""
    endless = itertools.cycle(acros.read_parallel(sys.argv[2], sys.argv[3]))
    pairs = itertools.islice(endless, count)
    return [(f"{number} {source}", f"{number} {target}") for number, (source, target) in enumerate(pairs)]


def read_a_corpus(times: int, folder: str) -> Work:
    """Return the reading of the corpus, written out `times` times."""
    content = gzip.decompress(Path(sys.argv[1]).read_bytes())
    path = Path(folder, "corpus.jsonl")
    with path.open("wb") as file:
        file.writelines([content] * times)
    return lambda: sum(map(len, acros.read_texts(path)))


def filter_5000_pairs(times: int, folder: str) -> Work:
    """Return SENSIA's filtering of pairs."""
    pairs = acros.read_parallel(numbered_pairs(5000 * times))
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    return lambda: SensiaArguments(folder).pair_filter().apply(pairs, tokenizer, progress=False)


def discover_from_100_sentences(times: int, folder: str) -> Work:
    """Return the discovery of a vector, at a fixed layer and scale."""
    sentences = [target for _, target in numbered_pairs(100 * times)]
    model, tokenizer = load_model(MODEL)
    return lambda: langfir.discover(
        model, tokenizer, sentences, "id", layer=3, scale=5, max_sentences=len(sentences), progress=False
    )


def report(case: Case, times: int) -> None:
    """Print the CPU time of one case's work, and this process's peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        work = case(times, folder)
        start = time.process_time()
        work()
    seconds = time.process_time() - start
    peak = peak_memory(torch.device("cpu"))
    print(f"{case.__name__} x {times}: {seconds:.2f} s of CPU time, {peak / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    for case in (read_a_corpus, filter_5000_pairs, discover_from_100_sentences):
        for times in (1, 10):
            process = multiprocessing.Process(target=report, args=(case, times))
            process.start()
            process.join()
