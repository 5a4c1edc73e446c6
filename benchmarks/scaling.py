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
from acros.trainer import InductionArguments, InductionTrainer, SensiaArguments, SensiaTrainer
from acros.trainer.dry_run import peak_memory
from acros_common.data.pairs import Pair

MODEL = "EleutherAI/pythia-70m"
SMALL_RUN = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 1, "disable_tqdm": True}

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


def induce_from_lines(times: int, folder: str) -> Work:
    """Return two steps of induction, on a megabyte of text in lines."""
    return _induction(times, folder, separator="\n")


def induce_from_one_line(times: int, folder: str) -> Work:
    """Return the same, with all the text on one line."""
    return _induction(times, folder, separator=" ")


def induce_for_10_steps(times: int, folder: str) -> Work:
    """Return a longer induction on the same text."""
    return _induction(1, folder, separator="\n", steps=10 * times)


def _induction(megabytes: int, folder: str, separator: str, steps: int = 2) -> Work:
    path = Path(folder, "corpus.txt")
    with path.open("w", encoding="utf-8") as file:
        for text in itertools.cycle(acros.read_texts(sys.argv[1])):
            file.write(" ".join(text.split()) + separator)
            if file.tell() > megabytes * 1e6:
                break
    args = InductionArguments(f"{folder}/run", max_steps=steps, max_length=64, **SMALL_RUN)
    return InductionTrainer(_small_model(), args, train_dataset=path).train


def adapt_on_40_pairs(times: int, folder: str) -> Work:
    """Return one pass of SENSIA over the pairs."""
    args = SensiaArguments(folder, max_steps=10 * times, **SMALL_RUN)
    return SensiaTrainer(_small_model(), args, train_dataset=numbered_pairs(40 * times)).train


def _small_model() -> acros.AcrosForCausalLM:
    return acros.AcrosForCausalLM.from_backbone(MODEL, num_senses=4, dtype="float32")


def tag_10_sentences(times: int, folder: str) -> Work:
    """Return the tagging of English sentences with WordNet's meanings."""
    sentences = [source for source, _ in numbered_pairs(10 * times)]
    model, tokenizer = load_model(MODEL)
    return lambda: acros.tag_senses(model, tokenizer, sentences, progress=False)


def report(case: Case, times: int) -> None:
    """Print the CPU time of one case's work, and this process's peak memory."""
    with tempfile.TemporaryDirectory() as folder:
        work = case(times, folder)
        start = time.process_time()
        work()
    seconds = time.process_time() - start
    peak = peak_memory(torch.device("cpu"))
    print(f"{case.__name__} x {times}: {seconds:.2f} s of CPU time, {peak / 1e9:.2f} GB", flush=True)


CASES = (
    read_a_corpus,
    induce_from_lines,
    induce_from_one_line,
    induce_for_10_steps,
    filter_5000_pairs,
    adapt_on_40_pairs,
    discover_from_100_sentences,
    tag_10_sentences,
)

if __name__ == "__main__":
    for case in CASES:
        for times in (1, 10):
            process = multiprocessing.Process(target=report, args=(case, times))
            process.start()
            process.join()
