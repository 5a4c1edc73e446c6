"""The argument parser of every command."""

import argparse
import re
from typing import Any, NoReturn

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
