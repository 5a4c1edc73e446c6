"""Load a model by name, plain or ACROS, without ever running a repository's code."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig

DTYPES = ("float32", "bfloat16", "float16")


def read_config(name: str) -> Any:
    path = Path(name)
    if path.exists() and not (path / "config.json").is_file():
        raise FileNotFoundError(f"{name} has no config.json; give the folder of a saved model, or a Hub id")
    if not path.exists() and (path.is_absolute() or name.startswith(".") or len(path.parts) > 2):
        raise FileNotFoundError(f"no such folder: {name}; give the folder of a saved model, or a Hub id")
    return AutoConfig.from_pretrained(name, trust_remote_code=False)
