"""Finished work on disk, named by all that it depends on, so that a killed run resumes and a changed one cannot."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from acros_common.atomic import replacing, write_text

VERSION = 1  # Raise it when the same settings would give another result.


def fingerprint(module: nn.Module) -> str:
    """Of every weight, since a name may come to mean another model."""
    digest = hashlib.sha1(usedforsecurity=False)
    for name, tensor in module.state_dict().items():
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


class Cache:
    """A key is anything that JSON can hold. With no folder, work is kept in memory. A damaged entry is missing."""

    def __init__(self, folder: str | os.PathLike[str] | None = None, *scope: Any) -> None:
        self.folder, self.scope = None if folder is None else Path(folder), scope
        self.kept: dict[str, Any] = {}

    def get(self, key: Any) -> Any:
        name = self._name(key)
        if self.folder is None:
            return self.kept.get(name)
        try:
            tensors = self.folder / f"{name}.safetensors"
            return load_file(tensors) if tensors.exists() else json.loads((self.folder / f"{name}.json").read_bytes())
        except (OSError, ValueError, SafetensorError):
            return None

    def put(self, key: Any, value: dict[str, Any]) -> None:
        """`value` holds tensors alone, or none."""
        name = self._name(key)
        if self.folder is None:
            self.kept[name] = value
        elif all(isinstance(item, Tensor) for item in value.values()):
            with replacing(self.folder / f"{name}.safetensors") as scratch:
                save_file(value, scratch)
        else:
            write_text(self.folder / f"{name}.json", json.dumps(value, ensure_ascii=False))

    def _name(self, key: Any) -> str:
        text = json.dumps([VERSION, self.scope, key], sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:32]
