"""The `acros` command. Each subcommand is the `main(argv)` of one module here."""

from collections.abc import Sequence

from acros.cli.dispatch import dispatch

COMMANDS = {
    "induce": ("induce", "train a sense pathway beside a frozen decoder"),
}


def main(argv: Sequence[str] | None = None) -> int:
    return dispatch("acros", COMMANDS, argv)
