"""Merge a LoRA adapter from `acros adapt` into its base, as a checkpoint that loads by trust_remote_code."""

from collections.abc import Sequence

from acros.adapters import adapter_base
from acros.loading import load_model
from acros_common.cli.parser import Parser
from storage_acros import NEW_FOLDER, check_folder, writing_folder


def main(argv: Sequence[str]) -> None:
    """Run `acros merge` with the arguments that follow the command's name."""
    parser = Parser(prog="acros merge", description=__doc__)
    parser.add_argument("adapter", help="Its folder or Hub id.")
    parser.add_argument("output", help="A new folder.")
    parser.add_argument("--base", help="The model that it was trained on, if that has moved.")
    flags = parser.parse_args(argv)

    check_folder(flags.output, NEW_FOLDER)
    if adapter_base(flags.adapter) is None:
        raise ValueError(f"{flags.adapter} is not an adapter; give the output of `acros adapt --backbone lora`")
    model, _ = load_model(flags.adapter, device="cpu", base=flags.base)
    with writing_folder(flags.output, NEW_FOLDER) as scratch:
        model.save_pretrained(scratch)
    print(f"saved to {flags.output}")
