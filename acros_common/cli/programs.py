"""The `acros` and `langfir` programs: their subcommands, how one is run, and how bad input becomes one line.

The console scripts start here, outside both packages, so help and a mistyped command do not wait for torch.
"""

import io
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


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
        "merge": Command("checkpoints:merge", "make a whole checkpoint of a LoRA adapter"),
        "push": Command("checkpoints:push", "put a saved checkpoint or adapter on the Hub"),
        "convert": Command("checkpoints:convert", "make one of our checkpoints from one of the paper's authors'"),
        "meanings": Command("meanings:main", "find a word's meanings in a corpus, name them and count them"),
        "senses": Command("words:senses", "show a word's senses in one or more sentences"),
        "wsd": Command("wsd:wsd", "say which meaning a word has in a sentence, or tag every word of a file"),
        "steer": Command("words:steer", "edit a word's senses, and show which next words rise and fall"),
        "eval": Command("evaluate:evaluate", "run one of the paper's evaluations, beside its controls"),
        "compare": Command("evaluate:compare", "test the difference between two results"),
        "average": Command("evaluate:average", "average results over languages, with intervals"),
    },
)
LANGFIR = Program(
    "langfir",
    {
        "guard": Command("guard:main", "make a guard that keeps a chat model in its user's language"),
        "discover": Command("discover:main", "make a steering vector from about 100 sentences"),
        "train-sae": Command("train_sae:main", "train a small sparse autoencoder on your text"),
        "generate": Command("generate:main", "continue a prompt in a vector's language"),
        "check": Command("check:main", "compare a vector with a system prompt, on a chat model's answers"),
        "export": Command("export:main", "put a guard or a vector into weights, for Ollama, llama.cpp or vLLM"),
        "push": Command("vectors:push", "add a saved vector to a Hub repository"),
        "benchmark": Command("experiments:benchmark", "compare steering methods on the paper's translation task"),
        "analyze": Command("experiments:analyze", "study a model's language features"),
    },
)


@contextmanager
def one_line_errors(program: str) -> Iterator[None]:
    """Exit with one line if the block fails on its input: code 2, or 1 for a run that diverged."""
    try:
        yield
    except Exception as error:
        message = _explain(error)
        if message is None:
            raise
        print(f"{program}: {' '.join(message.split())}", file=sys.stderr)
        raise SystemExit(1 if isinstance(error, FloatingPointError) else 2) from None


def check_decoded(arguments: Iterable[str]) -> None:
    """Raise a ValueError if an argument has bytes that Python could not decode, unless they name an existing file."""
    for argument in arguments:
        path = Path(argument.partition("=")[2] if argument.startswith("--") else argument)
        if any(_has_raw_bytes(place.name) and not os.path.exists(place) for place in (path, *path.parents)):
            shown = os.fsencode(argument).decode(errors="backslashreplace")
            raise ValueError(f"the argument '{shown}' is not UTF-8; set your terminal to UTF-8, or convert the text")


def _has_raw_bytes(text: str) -> bool:
    return any("\udc80" <= character <= "\udcff" for character in text)


def _explain(error: Exception) -> str | None:
    """Return what to tell the user, or None for an error that is our fault, which keeps its traceback."""
    # By name: the Hub's HTTP library varies by release, and importing it would slow the answer to a mistyped command.
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "SafetensorError" in kinds and "deserializ" in str(error):
        return f"{error}; the weights file is damaged, so get a fresh copy"
    if "SafetensorError" in kinds:
        return f"{error}; check the disk space"
    if "TransportError" in kinds:
        from huggingface_hub import constants

        return f"could not reach the Hub at {constants.ENDPOINT} ({error}); check the network, or use local files"
    if isinstance(error, ValueError | OSError | ImportError | FloatingPointError):
        return str(error)
    if type(error) is Exception and "(os error " in str(error):  # How the tokenizers library fails to write.
        return f"could not write the tokenizer: {error}; check the disk space"
    source = _model_being_loaded(error)
    if source and not kinds & {"MemoryError", "OutOfMemoryError"}:
        return (
            f"could not load {source} ({type(error).__name__}: {error}); if its config.json or another file was "
            "edited, undo that or get a fresh copy"
        )
    return None


def _model_being_loaded(error: Exception) -> object:
    """Transformers raises any class of error on a wrong value in a model's files, so tell it by where it was raised."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "from_pretrained" and "pretrained_model_name_or_path" in frame.f_locals:
            return frame.f_locals["pretrained_model_name_or_path"]
    return None
