"""How a command declares its flags, and the flags that several commands share.

A command lists its flags, its own and shared ones alike, and parses them in one call:

    FLAGS = (MODEL, SEED.but(default=7), Flag("--top", "How many are printed.", type=positive), *DEVICE_FLAGS)
    flags = Parser("acros example", __doc__, FLAGS).parse_args(argv)
"""

import argparse
import json
import math
from collections.abc import Iterable
from typing import Any, NoReturn

from transformers import HfArgumentParser

from acros_common.json_types import JsonObject

DTYPES = ("float32", "bfloat16", "float16")
LARGEST_WHOLE = 2**32 - 1  # NumPy takes no larger seed.


class Flag:
    """A `--flag` or a positional argument. `options` are those of argparse's `add_argument`.

    A positional one may have `required=False`. Unlike `nargs="?"`, that finds it after flags on every Python.
    """

    def __init__(self, name: str, help: str, **options: Any) -> None:
        self.name = name
        self.help = help
        self.options = options

    def but(self, help: str | None = None, **options: Any) -> "Flag":
        """Return this flag with another `help`, or with other `options`."""
        return Flag(self.name, help or self.help, **self.options | options)


class Parser(HfArgumentParser):
    """Takes `--a_b` and `--a-b` alike, and raises on a bad flag instead of printing the whole usage.

    Args:
        command: As the user types it, such as "acros wsd".
        dataclasses: Their fields become flags too, as those of `TrainingArguments` do.
        options: As for `argparse.ArgumentParser`.
    """

    def __init__(
        self,
        command: str,
        description: str | None,
        flags: Iterable[Flag] = (),
        dataclasses: Iterable[type] = (),
        **options: Any,
    ) -> None:
        super().__init__(dataclasses, prog=command, description=description, allow_abbrev=False, **options)
        for flag in flags:
            self.add_argument(flag.name, help=flag.help, **flag.options)

    def add_argument(self, *names: str, required: bool | None = None, **options: Any) -> argparse.Action:
        """Add an argument as argparse does. A long flag is also spelt with only underscores, and with only hyphens."""
        spellings = list(names)
        for name in names:
            if name.startswith("--"):
                words = name.removeprefix("--")
                spellings += ["--" + words.replace("-", "_"), "--" + words.replace("_", "-")]
        action = super().add_argument(*dict.fromkeys(spellings), **options)
        if required is not None:
            action.required = required
        return action

    def refuse_unused(self, flags: argparse.Namespace, names: Iterable[str], when: str) -> None:
        """Raise a ValueError if one of the flags `names` is not at its default, since it does nothing `when`."""
        for name in names:
            if getattr(flags, name) != self.get_default(name):
                raise ValueError(f"--{name} does nothing {when}; drop it")

    def error(self, message: str) -> NoReturn:
        """Raise a ValueError, which the program prints as one line."""
        raise ValueError(f"{message}; see --help")


# Each of these is a flag's `type`.


def positive(text: str) -> int:
    """Return `text` as a whole number, 1 or more."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def finite(text: str) -> float:
    """Return `text` as a number that is neither infinite nor NaN."""
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")
    return number


def above_zero(text: str) -> float:
    """Return `text` as a finite number above 0."""
    if finite(text) <= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0")
    return float(text)


def share(text: str) -> float:
    """Return `text` as a number above 0, up to 1."""
    if not 0 < finite(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0 and at most 1")
    return float(text)


def whole(text: str) -> int:
    """Return `text` as a whole number that can be a seed."""
    if not text.isdecimal() or int(text) > LARGEST_WHOLE:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to {LARGEST_WHOLE}")
    return int(text)


def json_object(text: str) -> JsonObject:
    """Return `text` as the JSON object that it spells."""
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"{text!r} is not a JSON object, such as '{{\"enable_thinking\": false}}'")
    return value


MODEL = Flag("--model", "A decoder's Hub id or folder.")
SEED = Flag("--seed", "Makes the run repeatable.", type=int, default=0)
OUTPUT = Flag("--output", "Write the metrics, rows and settings as JSON.", metavar="FILE")
NEW_TOKENS = Flag("--max_new_tokens", "The most tokens to write.", type=positive)
REPO = Flag("repo", "A Hub repository, such as you/name. It is created if it does not exist.")
PRIVATE = Flag("--private", "Make a new repository private.", action="store_true")

#: How a model is loaded.
DEVICE_FLAGS = (
    Flag("--dtype", "The model's precision.", choices=DTYPES, default="float32"),
    Flag("--device", "cpu, cuda, mps, or auto to spread the model; by default the best there is."),
)

TEXT_COLUMN = Flag(
    "--text_column", "The column that holds the text, by name or by number from 1. In chats, user or assistant."
)
ENCODING = Flag("--encoding", "The file's encoding, if it is not Unicode.")
DELIMITER = Flag("--delimiter", "A table's separator, if it is not detected; none reads whole lines.")
#: How a file is read. `file_options` turns them into keywords.
FILE_FLAGS = (TEXT_COLUMN, ENCODING, DELIMITER)
