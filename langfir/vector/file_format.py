"""One vector as one `.safetensors` file: its tensors, and its other fields as metadata."""

import json
import re
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from acros_common.json_types import JsonObject
from storage_acros import check_version

FORMAT_VERSION = 3
MAX_BYTES = 512 * 2**20
VECTOR_NAME = re.compile(r"[a-z]{2,3}(-[a-z0-9]{2,8})*\.safetensors")
PLAIN_KEYS = ("format", "language", "method", "base_model", "revision", "model_type", "sae")  # The others are JSON.


def file_name(language: str) -> str:
    """Return the name of a language's file, given its short code."""
    return f"{language}.safetensors"


def write(path: Path, fields: JsonObject) -> None:
    """Write a vector's fields. Those that are None are left out."""
    tensors = {}
    metadata = {"format": "langfir", "format_version": str(FORMAT_VERSION)}
    for name, value in fields.items():
        if isinstance(value, Tensor):
            tensors[name] = value
        elif value is not None:
            metadata[name] = value if name in PLAIN_KEYS else json.dumps(value)
    save_file(tensors, path, metadata)


def read(path: Path) -> JsonObject:
    """Return the fields in a vector's file, tensors and metadata alike."""
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes, and a steering vector at most {MAX_BYTES:,}; check the file")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_format(path, metadata)
            fields = {name: text if name in PLAIN_KEYS else json.loads(text) for name, text in metadata.items()}
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
            return {**fields, **tensors, "direction": tensors["direction"]}
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated or not a steering vector ({error}); get a fresh copy") from error


def _check_format(path: Path, metadata: dict[str, str]) -> None:
    if metadata.get("format") != "langfir":
        raise ValueError(f"{path} is not a LangFIR steering vector; make one with `langfir discover`")
    check_version(path, int(metadata["format_version"]), FORMAT_VERSION)
