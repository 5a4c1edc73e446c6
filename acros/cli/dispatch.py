"""Run a subcommand, turning bad input into one line on stderr and exit code 2. Both commands use this."""

import argparse
import importlib
import io
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from huggingface_hub import constants
from safetensors import SafetensorError
from transformers import HfArgumentParser


class Parser(HfArgumentParser):
    """Takes `--a_b` and `--a-b` alike, and raises on a bad flag instead of printing the whole usage."""

    def __init__(self, dataclass_types: Any = (), **kwargs: Any) -> None:
        super().__init__(dataclass_types, allow_abbrev=False, **kwargs)

    def add_argument(self, *names: str, **kwargs: Any) -> argparse.Action:
        flags = [name[2:] for name in names if name.startswith("--")]
        spellings = [f"--{re.sub('[-_]', joiner, flag)}" for flag in flags for joiner in "_-"]
        return super().add_argument(*dict.fromkeys([*names, *spellings]), **kwargs)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see --help")


@contextmanager
def one_line_errors(program: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        print(f"{program}: {' '.join(message.split())}", file=sys.stderr)
        raise SystemExit(1 if isinstance(error, FloatingPointError) else 2) from None


def _explain(error: Exception) -> str | None:
    """None for an error that is our fault, which keeps its traceback."""
    if isinstance(error, SafetensorError):
        reading = "deserializ" in str(error)
        return f"{error}; {'the weights file is damaged, so get a fresh copy' if reading else 'check the disk space'}"
    # The Hub's HTTP library varies by release, and its network errors are no OSError.
    if any(kind.__name__ == "TransportError" for kind in type(error).__mro__):
        return f"could not reach the Hub at {constants.ENDPOINT} ({error}); check the network, or use local files"
    return str(error) if isinstance(error, ValueError | OSError | ImportError | FloatingPointError) else None


def dispatch(package: str, commands: dict[str, tuple[str, str]], argv: Sequence[str] | None) -> int:
    """`commands` maps a name to its module in `package`.cli and its summary. Only the chosen one is imported."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print(f"usage: {package} COMMAND [--help]\n")
        print("\n".join(f"  {command:<11}{summary}" for command, (_, summary) in commands.items()))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console that lacks a character must not cost the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    with one_line_errors(package):
        if name not in commands:
            raise ValueError(f"no command {name!r}; use one of {', '.join(commands)}")
        importlib.import_module(f"{package}.cli.{commands[name][0]}").main(rest)
    return 0
