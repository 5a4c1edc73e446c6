"""Two CPU processes on loopback give the weights that one gives."""

import socket
import subprocess
import sys

import pytest
from accelerate.commands.config.config_args import load_config_from_file
from safetensors.torch import load_file
from torch.testing import assert_close

from acros.cli import main
from acros_common.samples import sample_path
from support.paths import EXAMPLES

TORCHRUN = ["torch.distributed.run", "--nproc_per_node", 2, "--master_addr", "127.0.0.1", "--master_port"]
STREAMED = """
import datasets, runpy, sys
from acros.samples import sample_path
datasets.load_dataset = lambda *args, **kwargs: datasets.IterableDataset.from_text(str(sample_path("prose.txt")))
runpy.run_path(sys.argv.pop(1))
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run_module(*words):
    run = subprocess.run([sys.executable, "-m", *map(str, words)], capture_output=True, text=True, timeout=200)
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout


@pytest.mark.parametrize(("launcher", "preset"), [("torchrun", "meanings"), ("accelerate", "quick")])
def test_two_processes_equal_one(launcher, preset, backbone_folder, tmp_path):
    """Under torchrun from a file, and under accelerate from a streamed dataset of the same text."""
    flags = [
        "--preset",
        preset,
        *("--model", backbone_folder, "--num_senses", 4, "--max_steps", 4, "--max_length", 200, "--no_packing"),
        *("--optim", "sgd", "--sense_learning_rate", 0.1, "--learning_rate", 0.1, "--gate_init", 0.5),
        *("--gradient_accumulation_steps", 2, "--logging_steps", 1),
    ]
    one = [
        *flags,
        "--data",
        sample_path("prose.txt"),
        "--per_device_train_batch_size",
        4,
        "--output_dir",
        tmp_path / "one",
    ]
    main(["induce", *map(str, one)])

    script, port = [EXAMPLES / "run_induction.py"], free_port()
    if launcher == "torchrun":
        launch = [*TORCHRUN, port]
        script += ["--data", sample_path("prose.txt")]
    else:
        (tmp_path / "streamed.py").write_text(STREAMED)
        script = [tmp_path / "streamed.py", *script, "--data", "someone/corpus"]
        # Without MPI, accelerate starts several local processes only through this flag. They run on the CPU.
        launch = ["accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, "--main_process_port", port]
    two = [*flags, "--per_device_train_batch_size", 2, "--output_dir", tmp_path / "two"]
    assert run_module(*launch, *script, *two).count("Gate:") == 1
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("one", "two")))
    cards = [(tmp_path / name / "README.md").read_text().splitlines() for name in ("one", "two")]
    one, two = ([line for line in card if "perplexity" in line or "rows_a_step" in line] for card in cards)
    assert one == two and len(one) == 3


def test_two_processes_share_their_negatives(acros_folder, tmp_path):
    """Through all three phases, with enough pairs that a process reads its batch in several passes."""
    flags = ["--model", acros_folder, "--max_steps", 4, "--max_length", 128, "--optim", "sgd", "--learning_rate", 0.1]
    one = [*flags, "--data", sample_path("sentences.tsv"), "--columns", "en", "id", "--output_dir", tmp_path / "one"]
    main(["adapt", *map(str, [*one, "--per_device_train_batch_size", 16])])
    two = [*flags, "--per_device_train_batch_size", 8, "--output_dir", tmp_path / "two"]
    assert run_module(*TORCHRUN, free_port(), EXAMPLES / "run_sensia.py", *two).count("before -> after") == 1
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("one", "two")))


def test_the_four_gpu_configuration_is_one_that_accelerate_reads():
    config = load_config_from_file(str(EXAMPLES / "four_gpus.yaml"))
    assert (config.num_processes, config.mixed_precision, config.distributed_type) == (4, "bf16", "MULTI_GPU")
