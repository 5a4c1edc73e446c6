"""Turn a checkpoint of the ACROS paper's authors into one of ours, without running its code."""

from collections.abc import Sequence

from acros.conversion import convert_checkpoint
from acros_common.cli.parser import Parser
from storage_acros import NEW_FOLDER, check_folder, writing_folder


def main(argv: Sequence[str]) -> None:
    """Run `acros convert` with the arguments `argv`."""
    parser = Parser(prog="acros convert", description=__doc__)
    parser.add_argument("checkpoint", help="Its folder or Hub id. The backbone may be Llama, OPT or Pythia.")
    parser.add_argument("--output_dir", required=True, help="A new folder.")
    flags = parser.parse_args(argv)

    check_folder(flags.output_dir, NEW_FOLDER)
    model = convert_checkpoint(flags.checkpoint)
    with writing_folder(flags.output_dir, NEW_FOLDER) as scratch:
        model.save_pretrained(scratch)
    if model.tokenizer is None:
        print(f"{flags.checkpoint} has no tokenizer; save its backbone's to {flags.output_dir}")
    print(f"saved to {flags.output_dir}")
