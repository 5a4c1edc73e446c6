"""The `acros` and `langfir` programs: their subcommands, and how one is chosen and run.

The console scripts start here, outside both packages, so help and a mistyped command do not wait for torch.
"""

import io
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from acros_common.cli.errors import check_decoded, one_line_errors


class Command(NamedTuple):
    """The "module:function" in a program's `cli` package that takes the command's arguments, and a line of help."""

    function: str
    summary: str


@dataclass(frozen=True)
class Program:
    """A command-line program, named after its package."""

    name: str
    commands: Mapping[str, Command]

    def run(self, argv: Sequence[str] | None = None) -> int:
        """Run the command that `argv` names, by default the process's own, and return its exit code."""
        arguments = sys.argv[1:] if argv is None else argv
        if not arguments or arguments[0] in ("-h", "--help"):
            print(self.help())
            return 0
        if isinstance(sys.stdout, io.TextIOWrapper):  # A console that lacks a character must not cost the result.
            sys.stdout.reconfigure(errors="backslashreplace")

        command, *flags = arguments
        with one_line_errors(self.name):
            if command not in self.commands:
                raise ValueError(f"no command {command!r}; use one of {', '.join(self.commands)}")
            check_decoded(flags)
            pkgutil.resolve_name(f"{self.name}.cli.{self.commands[command].function}")(flags)
        return 0

    def help(self) -> str:
        lines = [f"  {name:<11}{command.summary}" for name, command in self.commands.items()]
        return "\n".join([f"usage: {self.name} COMMAND [--help]", "", *lines])


ACROS = Program(
    "acros",
    {
        "induce": Command("induce:main", "build or train a sense pathway beside a frozen decoder"),
        "adapt": Command("adapt:main", "teach an ACROS model another language, from sentence pairs"),
        "merge": Command("merge:main", "make a whole checkpoint of a LoRA adapter"),
        "push": Command("push:main", "put a saved checkpoint or adapter on the Hub"),
        "convert": Command("convert:main", "make one of our checkpoints from one of the paper's authors'"),
        "senses": Command("senses:main", "show a word's senses in one or more sentences"),
        "wsd": Command("wsd:main", "say which meaning a word has in a sentence, or tag every word of a file"),
        "steer": Command("steer:main", "edit a word's senses, and show which next words rise and fall"),
        "eval": Command("evaluate:main", "run one of the paper's evaluations, beside its controls"),
        "compare": Command("compare:main", "test the difference between two results"),
        "average": Command("average:main", "average results over languages, with intervals"),
    },
)
LANGFIR = Program(
    "langfir",
    {
        "discover": Command("discover:main", "make a steering vector from about 100 sentences"),
        "train-sae": Command("train_sae:main", "train a small sparse autoencoder on your text"),
        "generate": Command("generate:main", "continue a prompt in a vector's language"),
        "check": Command("check:main", "compare a vector with a system prompt, on a chat model's answers"),
        "export": Command(
            "export:main", "write a vector as a LoRA adapter, a whole model or a llama.cpp control vector"
        ),
        "push": Command("push:main", "add a saved vector to a Hub repository"),
        "benchmark": Command("benchmark:main", "compare steering methods on the paper's translation task"),
        "analyze": Command("analyze:main", "study a model's language features"),
    },
)
