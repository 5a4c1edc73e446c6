"""Hub datasets: telling an id from a mistyped path, and opening one as a stream."""

from __future__ import annotations

import os
import re
from typing import Any

_PREFIX = "hf://datasets/"


def dataset_id(source: str) -> str | None:
    """Return the dataset id that ``source`` spells, or None if it is, or is meant as, a local path."""
    if source.startswith(_PREFIX):
        return source.removeprefix(_PREFIX)
    match = re.fullmatch(r"(\w[\w.-]*)/(\w[\w.-]*)", source, re.ASCII)
    if match is None or os.path.isdir(match[1]):
        return None
    has_extension = re.search(r"\.(?!v\d+$)[a-z]\w*$", match[2], re.IGNORECASE)  # ".7" and ".v2" are versions
    return None if has_extension else source


def stream_dataset(name: str, config_name: str | None, split: str) -> Any:
    """Open one split of a Hub dataset without downloading it."""
    import datasets

    try:
        return datasets.load_dataset(name, config_name, split=split, streaming=True)
    except Exception as error:  # datasets, huggingface_hub and the HTTP client share no base class
        cause = " ".join(str(error).split())
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(
                f"no such file or Hub dataset: {name} ({cause}); check the name; if private, run `hf auth login`"
            ) from error
        raise ValueError(
            f"{name} is not a file and could not be opened as a Hub dataset with config_name={config_name!r} and "
            f"split={split!r} ({cause}); check these and the connection"
        ) from error
