"""Time and peak memory at a usual input and at ten times that, each in a process of its own.

python benchmarks/scaling.py TEXT.jsonl.gz ENGLISH TRANSLATIONS
"""

import gzip
import itertools
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoTokenizer

import acros
import langfir
from acros.loading import load_model
from acros.trainer import SensiaArguments
from acros.trainer.memory import peak_memory

MODEL = "EleutherAI/pythia-70m"


def numbered_pairs(count):
    """Numbered, so that none is dropped as a repeat."""
    pairs = itertools.islice(itertools.cycle(acros.read_parallel(*sys.argv[2:4])), count)
    return [(f"{number} {source}", f"{number} {target}") for number, (source, target) in enumerate(pairs)]


def read_a_corpus(times, folder):
    path, content = Path(folder, "corpus.jsonl"), gzip.decompress(Path(sys.argv[1]).read_bytes())
    with path.open("wb") as file:
        file.writelines([content] * times)
    return lambda: sum(map(len, acros.read_texts(path)))


def filter_5000_pairs(times, folder):
    pairs, tokenizer = acros.read_parallel(numbered_pairs(5000 * times)), AutoTokenizer.from_pretrained(MODEL)
    return lambda: SensiaArguments(folder).pair_filter().apply(pairs, tokenizer, progress=False)


def discover_from_100_sentences(times, folder):
    sentences, model = [target for _, target in numbered_pairs(100 * times)], load_model(MODEL)
    return lambda: langfir.discover(*model, sentences, "id", None, 3, 5, max_sentences=len(sentences), progress=False)


def report(job, times):
    with tempfile.TemporaryDirectory() as folder:
        work, start = job(times, folder), time.process_time()
        work()
    seconds, peak = time.process_time() - start, peak_memory(torch.device("cpu"))
    print(f"{job.__name__} x {times}: {seconds:.2f} s of CPU time, {peak / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    for case in itertools.product((read_a_corpus, filter_5000_pairs, discover_from_100_sentences), (1, 10)):
        process = multiprocessing.Process(target=report, args=case)
        process.start()
        process.join()
