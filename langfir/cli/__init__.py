"""The `langfir` command. Each subcommand is the `main(argv)` of one module here."""

from collections.abc import Sequence

from acros.cli.dispatch import dispatch

COMMANDS = {
    "discover": ("discover", "make a steering vector from about 100 sentences"),
    "train-sae": ("train_sae", "train a small sparse autoencoder on your text"),
    "generate": ("generate", "continue a prompt in a vector's language"),
    "export": ("export", "write a vector as a llama.cpp control vector"),
    "benchmark": ("benchmark", "compare steering methods on the paper's translation task"),
    "analyze": ("analyze", "study a model's language features"),
}


def main(argv: Sequence[str] | None = None) -> int:
    return dispatch("langfir", COMMANDS, argv)
