"""Finished work on disk, named by all that it depends on, so that a killed run resumes and a changed one cannot."""

import hashlib
import json
import os
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from acros_common.json_types import JsonObject
from storage_acros import OWN_NAME, write_text, writing_file

VERSION = 1  # Raise it when the same settings would give another result.


class Cache:
    """Dictionaries of tensors, or of JSON values, in `folder`; with no folder, in memory.

    A key is anything that JSON can hold, and `scope` is part of every key. A damaged entry counts as missing.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, *scope: object) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        self.scope = scope
        self.in_memory: dict[str, JsonObject] = {}

    def get(self, key: object) -> JsonObject | None:
        """Return what was put under `key`, or None."""
        name = self._name(key)
        if self.folder is None:
            return self.in_memory.get(name)
        tensors = self.folder / f"{name}.safetensors"
        try:
            if tensors.exists():
                return load_file(tensors)
            return json.loads((self.folder / f"{name}.json").read_bytes())
        except (OSError, ValueError, SafetensorError):
            return None

    def __getitem__(self, key: object) -> JsonObject:
        value = self.get(key)
        if value is None:
            raise FileNotFoundError(f"an entry of the cache in {self.folder} was removed during the run; run again")
        return value

    def put(self, key: object, value: JsonObject) -> None:
        """Keep `value`, which holds either tensors alone or none."""
        name = self._name(key)
        if self.folder is None:
            self.in_memory[name] = value
        elif all(isinstance(item, Tensor) for item in value.values()):
            with writing_file(self.folder / f"{name}.safetensors", OWN_NAME) as scratch:
                save_file(value, scratch)
        else:
            write_text(self.folder / f"{name}.json", json.dumps(value, ensure_ascii=False), OWN_NAME)

    def _name(self, key: object) -> str:
        text = json.dumps([VERSION, self.scope, key], sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:32]
