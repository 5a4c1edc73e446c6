"""Time the paper's sense network against the bare backbone. Use an idle machine.

Every round reads text that no earlier round has read.
"""

import argparse
import functools
import itertools
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from timing import Job, ratios
from torch import Tensor
from transformers import PreTrainedModel

import acros
from acros.trainer import InductionArguments, InductionTrainer
from acros.trainer.dry_run import peak_memory
from acros.trainer.induction.packing import collate_rows
from acros_common.samples import sample_path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.plain import plain_loss

PARTS = ("forward", "generate", "train", "memory")
NEW_TOKENS = 64

#: Takes a round's number, and returns that round's token ids.
Batches = Callable[[int], Tensor]


class Benchmark:
    """One model and one endless text. Each `report_` method prints a part's figures."""

    def __init__(self, model_name: str, data: str, rounds: int) -> None:
        self.model = acros.AcrosForCausalLM.from_backbone(model_name)
        self.model.pathway.gate.data.fill_(0.01)
        self.rounds = rounds
        self.folder = tempfile.TemporaryDirectory()
        documents = (self.model.tokenizer.encode(text, verbose=False) for text in acros.read_texts(data))
        self.tokens = itertools.cycle(itertools.chain.from_iterable(documents))

    @torch.no_grad()
    def report_forward(self) -> None:
        """Time one forward pass, at two lengths."""
        for length, rounds in ((256, 3 * self.rounds), (1024, self.rounds)):
            jobs = self._inference_jobs(self._fresh(1, length), forward)
            _report(f"forward at {length}", jobs, rounds)

    @torch.no_grad()
    def report_generate(self) -> None:
        """Time generation, and weigh the sense cache against the KV cache."""
        jobs = self._inference_jobs(self._fresh(1, 256), sample)
        _report("generate 64 after 256", jobs, 2 * self.rounds)

        for length in (256, 2048):
            ids = self._fresh(1, length)(0)
            *backbone_layers, sense_layer = self.model(ids, logits_to_keep=1).past_key_values.layers
            sense_bytes = sense_layer.keys.nbytes + sense_layer.values.nbytes + sense_layer.senses.nbytes
            kv_bytes = sum(layer.keys.nbytes + layer.values.nbytes for layer in backbone_layers)
            print(f"sense over KV cache at {length}: {sense_bytes / kv_bytes:.2f}")

    def report_train(self) -> None:
        """Time a forward and backward pass against the backbone's forward pass."""
        batches = self._fresh(4, 256)
        jobs = self._training_jobs(self._trainer(), batches)
        del jobs["plain"]
        caching = self._trainer()
        caching.args.cache_states = True
        jobs["states to disk"] = jobs["states from disk"] = self._training_jobs(caching, batches)["ours"]
        _report("training pass at 4 x 256", jobs, self.rounds)

    def training_memory(self, job_name: str, length: int) -> int:
        """Return this process's peak memory, in bytes, after two optimizer steps of one training job."""
        trainer = self._trainer()
        job = self._training_jobs(trainer, self._fresh(1, length))[job_name]
        optimizer = trainer.create_optimizer()
        for step in range(2):
            job(step)
            optimizer.step()
            optimizer.zero_grad()
        return peak_memory(self.model.device)

    def _fresh(self, rows: int, length: int) -> Batches:
        @functools.cache
        def batch(number: int) -> Tensor:
            ids = list(itertools.islice(self.tokens, rows * length))
            return torch.tensor(ids).view(rows, length)

        return batch

    def _inference_jobs(self, batches: Batches, run: Callable[[PreTrainedModel, Tensor], object]) -> dict[str, Job]:
        return {
            "backbone": lambda number: run(self.model.backbone, batches(number)),
            "ours": lambda number: run(self.model, batches(number)),
        }

    def _trainer(self) -> InductionTrainer:
        trainer = InductionTrainer(self.model, InductionArguments(self.folder.name, preset="paper", bf16=False))
        self.model.train()
        return trainer

    def _training_jobs(self, trainer: InductionTrainer, batches: Batches) -> dict[str, Job]:
        @torch.no_grad()
        def backbone(number: int) -> None:
            forward(self.model.backbone, batches(number))

        def plain(number: int) -> None:
            ids = batches(number)
            plain_loss(self.model, ids, torch.ones_like(ids)).backward()

        def ours(number: int) -> None:
            rows = [[document] for document in batches(number).tolist()]
            trainer.compute_loss(self.model, collate_rows(rows)).backward()

        return {"backbone": backbone, "plain": plain, "ours": ours}


def forward(model: PreTrainedModel, ids: Tensor) -> None:
    """Read `ids` once."""
    model(ids, use_cache=False)


def sample(model: PreTrainedModel, ids: Tensor) -> None:
    """Generate `NEW_TOKENS` after `ids`."""
    torch.manual_seed(0)  # Greedy text from a small model loops, which would flatter the sense cache.
    lengths = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS}
    model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=True, pad_token_id=0, **lengths)


def _report(work: str, jobs: dict[str, Job], rounds: int) -> None:
    figures = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios(jobs, rounds).items())
    print(f"{work}: {figures}", flush=True)


def report_memory(model_name: str, data: str) -> None:
    """Measure each case's peak memory in a process of its own, since a peak never falls."""
    for job_name, length in (("plain", 2048), ("ours", 1024), ("ours", 2048), ("ours", 4096)):
        command = [sys.executable, __file__, data, "--model", model_name, "--memory_of", job_name, str(length)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        print(f"peak memory training at 1 x {length} with AdamW, {job_name}: {output.split()[-1]} GB", flush=True)


def main() -> None:
    """Run the parts that the flags name."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default=str(sample_path("prose.txt")), help="About 40,000 tokens or more.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--memory_of", nargs=2, metavar=("JOB", "LENGTH"), help=argparse.SUPPRESS)
    flags = parser.parse_args()

    benchmark = Benchmark(flags.model, flags.data, flags.rounds)
    if flags.memory_of:
        job_name, length = flags.memory_of
        print(f"{benchmark.training_memory(job_name, int(length)) / 1e9:.2f}")
        return
    if "forward" in flags.only:
        benchmark.report_forward()
    if "generate" in flags.only:
        benchmark.report_generate()
    if "train" in flags.only:
        benchmark.report_train()
    if "memory" in flags.only:
        report_memory(flags.model, flags.data)


if __name__ == "__main__":
    main()
