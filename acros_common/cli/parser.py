"""The argument parser of every command."""

import argparse
from collections.abc import Iterable
from typing import Any, NoReturn

from transformers import HfArgumentParser


class Parser(HfArgumentParser):
    """Takes `--a_b` and `--a-b` alike, and raises on a bad flag instead of printing the whole usage.

    Args:
        dataclass_types: Dataclasses whose fields become flags.
        kwargs: As for `argparse.ArgumentParser`.
    """

    def __init__(self, dataclass_types: type | Iterable[type] = (), **kwargs: Any) -> None:
        super().__init__(dataclass_types, allow_abbrev=False, **kwargs)

    def add_argument(self, *names: str, **kwargs: Any) -> argparse.Action:
        """Add an argument as argparse does. A long flag is also spelt with only underscores, and with only hyphens."""
        spellings = list(names)
        for name in names:
            if name.startswith("--"):
                words = name.removeprefix("--")
                spellings += ["--" + words.replace("-", "_"), "--" + words.replace("_", "-")]
        distinct_spellings = dict.fromkeys(spellings)
        return super().add_argument(*distinct_spellings, **kwargs)

    def error(self, message: str) -> NoReturn:
        """Raise a ValueError, which the program prints as one line."""
        raise ValueError(f"{message}; see --help")
