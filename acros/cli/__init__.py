"""The `acros` command. Each subcommand is the `main(argv)` of one module here."""

from collections.abc import Sequence

from acros.cli.dispatch import dispatch

COMMANDS = {
    "induce": ("induce", "train a sense pathway beside a frozen decoder"),
    "adapt": ("adapt", "teach an ACROS model another language, from sentence pairs"),
    "merge": ("merge", "make a whole checkpoint of a LoRA adapter"),
    "senses": ("senses", "show a word's senses in one or more sentences"),
    "wsd": ("wsd", "say which meaning a word has in a sentence"),
    "steer": ("steer", "edit a word's senses, and show which next words rise and fall"),
    "eval": ("evaluate", "run one of the paper's evaluations, beside its controls"),
    "compare": ("compare", "test the difference between two results"),
    "average": ("average", "average results over languages, with intervals"),
}


def main(argv: Sequence[str] | None = None) -> int:
    return dispatch("acros", COMMANDS, argv)
