"""The `acros` command. Each subcommand is the `main(argv)` of one module here."""

from collections.abc import Sequence

from acros_common.cli.dispatch import Command, Program
from acros_common.cli.errors import one_line_errors

__all__ = ["COMMANDS", "PROGRAM", "main", "one_line_errors"]

COMMANDS = {
    "induce": Command("induce", "build or train a sense pathway beside a frozen decoder"),
    "adapt": Command("adapt", "teach an ACROS model another language, from sentence pairs"),
    "merge": Command("merge", "make a whole checkpoint of a LoRA adapter"),
    "push": Command("push", "put a saved checkpoint or adapter on the Hub"),
    "convert": Command("convert", "make one of our checkpoints from one of the paper's authors'"),
    "senses": Command("senses", "show a word's senses in one or more sentences"),
    "wsd": Command("wsd", "say which meaning a word has in a sentence, or tag every word of a file"),
    "steer": Command("steer", "edit a word's senses, and show which next words rise and fall"),
    "eval": Command("evaluate", "run one of the paper's evaluations, beside its controls"),
    "compare": Command("compare", "test the difference between two results"),
    "average": Command("average", "average results over languages, with intervals"),
}
PROGRAM = Program("acros", COMMANDS)


def main(argv: Sequence[str] | None = None) -> int:
    """Run `acros` with `argv`, by default the process's own, and return its exit code."""
    return PROGRAM.run(argv)
