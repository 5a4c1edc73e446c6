"""The commands that take a saved checkpoint: `acros merge`, `acros convert` and `acros push`."""

from collections.abc import Sequence
from pathlib import Path

from acros.adapters import adapter_base
from acros.conversion import convert_checkpoint
from acros.loading import load_model
from acros.trainer.saving import push_run
from acros_common.cli.flags import PRIVATE, REPO, Flag, Parser
from hub_acros import Repository
from storage_acros import NEW_FOLDER, check_folder, writing_folder

MERGE_FLAGS = (
    Flag("adapter", "Its folder or Hub id."),
    Flag("output", "A new folder."),
    Flag("--base", "The model that it was trained on, if that has moved."),
)


def merge(argv: Sequence[str]) -> None:
    """Merge a LoRA adapter from `acros adapt` into its base, as a checkpoint that loads by trust_remote_code."""
    flags = Parser("acros merge", merge.__doc__, MERGE_FLAGS).parse_args(argv)

    check_folder(flags.output, NEW_FOLDER)
    if adapter_base(flags.adapter) is None:
        raise ValueError(f"{flags.adapter} is not an adapter; give the output of `acros adapt --backbone lora`")
    model, _ = load_model(flags.adapter, device="cpu", base=flags.base)
    with writing_folder(flags.output, NEW_FOLDER) as scratch:
        model.save_pretrained(scratch)
    print(f"saved to {flags.output}")


CONVERT_FLAGS = (
    Flag("checkpoint", "Its folder or Hub id. The backbone may be Llama, OPT or Pythia."),
    Flag("--output_dir", "A new folder.", required=True),
)


def convert(argv: Sequence[str]) -> None:
    """Turn a checkpoint of the ACROS paper's authors into one of ours, without running its code."""
    flags = Parser("acros convert", convert.__doc__, CONVERT_FLAGS).parse_args(argv)

    check_folder(flags.output_dir, NEW_FOLDER)
    model = convert_checkpoint(flags.checkpoint)
    with writing_folder(flags.output_dir, NEW_FOLDER) as scratch:
        model.save_pretrained(scratch)
    if model.tokenizer is None:
        print(f"{flags.checkpoint} has no tokenizer; save its backbone's to {flags.output_dir}")
    print(f"saved to {flags.output_dir}")


PUSH_FLAGS = (
    REPO,
    Flag("folder", "A run's --output_dir, or a folder that a model was saved to."),
    Flag("--revision", "A branch; by default main."),
    PRIVATE,
)


def push(argv: Sequence[str]) -> None:
    """Push a saved ACROS checkpoint or adapter to the Hub, and nothing else that lies in its folder."""
    flags = Parser("acros push", push.__doc__, PUSH_FLAGS).parse_args(argv)

    repository = Repository(flags.repo, flags.private or None, revision=flags.revision)
    commit = push_run(repository, Path(flags.folder).expanduser(), "Upload an ACROS model")
    print(f"pushed: {commit.commit_url}")
