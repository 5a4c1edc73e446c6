"""Declare a dataclass's field that is also a flag of the command line."""

from dataclasses import field
from typing import Any, TypeVar

Value = TypeVar("Value")


def option(default: Value, help: str, **parsing: Any) -> Value:
    """Return a field with a default and a help text. `parsing` goes to argparse's `add_argument`."""
    return field(default=default, metadata={"help": help, **parsing})


def preset_option(help: str, **parsing: Any) -> Any:
    """Return a field whose default comes from the preset.

    It is None only until `__post_init__` has run, so it may be declared with the type that it has afterwards.
    """
    return option(None, f"{help} The default comes from --preset.", **parsing)
