"""Time ACROS and a plain transcription of the paper's recipe against the bare backbone. Use an idle machine.

Every round reads text that no earlier round has read. "ours, no table" computes every sense anew in each call.
"""

import argparse
import functools
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from timing import ratios

import acros
from acros.trainer import InductionArguments, InductionTrainer
from acros.trainer.induction.collator import collate_rows
from acros.trainer.memory import peak_memory
from acros_common.samples import sample_path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.plain import plain_forward, plain_loss

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default=str(sample_path("prose.txt")), help="About 40,000 tokens or more.")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--only", nargs="+", choices=("forward", "generate", "train", "memory"))
parser.add_argument("--memory_of", nargs=2, metavar=("PATH", "LENGTH"), help=argparse.SUPPRESS)
flags = parser.parse_args()
parts = flags.only or ("forward", "generate", "train", "memory")

model = acros.AcrosForCausalLM.from_backbone(flags.model)
model.pathway.gate.data.fill_(0.01)
tokens = itertools.cycle(
    token for text in acros.read_texts(flags.data) for token in model.tokenizer.encode(text, verbose=False)
)


def fresh(rows, length):
    """A round's number to its batch."""
    return functools.cache(lambda _: torch.tensor(list(itertools.islice(tokens, rows * length))).view(rows, length))


def report(work, jobs, rounds=flags.rounds):
    print(f"{work}: " + ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios(jobs, rounds).items()), flush=True)


def without_table(job):
    def run(number):
        table, size = model.sense_table, model.config.sense_table_size
        model.sense_table, model.config.sense_table_size = type(table)(), 0
        job(number)
        model.sense_table, model.config.sense_table_size = table, size

    return run


def inference_jobs(ids, call, plain):
    def ours(number):
        call(model, ids(number))

    return {
        "backbone": lambda number: call(model.backbone, ids(number)),
        "plain": lambda number: plain(ids(number)),
        "ours, no table": without_table(ours),
        "ours": ours,
    }


def plain_generate(ids):
    for _ in range(64):
        ids = torch.cat([ids, plain_forward(model, ids)[0][:, -1:].argmax(-1)], 1)


def sample(which, ids):
    torch.manual_seed(0)  # Greedy text from a small model loops, which would flatter the table.
    which.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=64, min_new_tokens=64, do_sample=True, pad_token_id=0
    )


def training_jobs(ids):
    with tempfile.TemporaryDirectory() as folder:
        trainer = InductionTrainer(model, InductionArguments(folder, preset="paper", bf16=False))
    model.train()
    return trainer, {
        "backbone": torch.no_grad()(lambda number: model.backbone(ids(number), use_cache=False)),
        "plain": lambda number: plain_loss(model, ids(number), torch.ones_like(ids(number))).backward(),
        "ours": lambda n: trainer.compute_loss(model, collate_rows([[row] for row in ids(n).tolist()])).backward(),
    }


if flags.memory_of:  # In a process of its own, since a peak never falls.
    trainer, jobs = training_jobs(fresh(1, int(flags.memory_of[1])))
    optimizer = trainer.create_optimizer()
    for step in range(2):
        jobs[flags.memory_of[0]](step)
        optimizer.step()
        optimizer.zero_grad()
    print(f"{peak_memory(model.device) / 1e9:.2f}")
    sys.exit()

with torch.no_grad():
    for length in (256, 1024, 2048) if "forward" in parts else ():
        jobs = inference_jobs(
            fresh(1, length), lambda m, ids: m(ids, use_cache=False), lambda ids: plain_forward(model, ids)
        )
        report(f"forward at {length}", jobs, flags.rounds * (3 if length == 256 else 1))
    if "generate" in parts:
        jobs = inference_jobs(fresh(1, 256), sample, plain_generate)
        plain = jobs.pop("plain")
        report("generate 64 after 256", jobs, 2 * flags.rounds)
        report("the same without a cache, once", {"backbone": jobs["backbone"], "plain": lambda n: n and plain(n)}, 1)
        for length in (256, 2048):
            *layers, ours = model(fresh(1, length)(0), logits_to_keep=1).past_key_values.layers
            size = ours.keys.nbytes + ours.values.nbytes + ours.senses.nbytes
            print(f"sense over KV cache at {length}: {size / sum(x.keys.nbytes + x.values.nbytes for x in layers):.2f}")
if "train" in parts:
    report("training pass at 4 x 256", training_jobs(fresh(4, 256))[1])
for path, length in [("plain", 2048), ("ours", 1024), ("ours", 2048), ("ours", 4096)] if "memory" in parts else ():
    command = [sys.executable, __file__, flags.data, "--model", flags.model, "--memory_of", path, str(length)]
    peak = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1]
    print(f"peak memory training at 1 x {length} with AdamW, {path}: {peak} GB", flush=True)
