"""Load, save and push an ACROS model, with its tokenizer and card."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from transformers import (
    AutoTokenizer,
)
from transformers.utils import cached_file

CARD_MARK = "<!-- Written anew on each save. Remove this line to keep your own edits. -->"


BLANK_CARD_MARK = "[More Information Needed]"


WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json")


SCRATCH_PREFIX = ".saving-"


HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "subfolder")


@contextmanager
def replacing_files(folder: str | os.PathLike[str], stale: Sequence[str] = ()) -> Iterator[Path]:
    """Yields a scratch folder. Only once all its files are on disk do they take their places in `folder`.

    Then the older files that match a pattern in `stale` go, if a new one matches too.
    """
    folder = Path(folder)
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file; give a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as name:
        yield (scratch := Path(name))
        files = [path.relative_to(scratch) for path in scratch.rglob("*") if path.is_file()]
        superseded = any(file.match(pattern) for file in files for pattern in stale)
        for number, file in enumerate(files):
            with open(scratch / file, "rb+") as written:
                os.fsync(written.fileno())
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # Freeing a large file takes time, which must not pass between two renames.
                os.link(folder / file, scratch / f".old-{number}")
        for file in files:
            os.replace(scratch / file, folder / file)
        for path in [path for pattern in stale if superseded for path in folder.glob(pattern)]:
            if path.relative_to(folder) not in files:
                path.unlink()


@contextmanager
def pushing(repo_id: str, kept: str) -> Iterator[None]:
    """Turn a failed upload into an error that says what is `kept`, and how to retry."""
    try:
        yield
    except TypeError:
        raise
    except Exception as error:  # The HTTP library, and so the class of a network error, varies by release.
        raise OSError(
            f"could not push to {repo_id} ({error}); {kept}. Check the network and `hf auth login`, then push again"
        ) from error


def _tokenizer_and_card(source: Any, config: Any, options: dict[str, Any]) -> tuple[Any, str | None]:
    """The tokenizer and the model card that lie beside a model's weights, where it has them."""
    options = {key: options[key] for key in HUB_OPTIONS if options.get(key) is not None}

    def find(name: str) -> str | None:
        try:
            return cached_file(source, name, **options) if source else None
        except (OSError, ValueError):
            return None

    tokenizer, card = None, find("README.md")
    if find("tokenizer_config.json") or find("tokenizer.json"):
        tokenizer = AutoTokenizer.from_pretrained(source, config=config, trust_remote_code=False, **options)
    return tokenizer, Path(card).read_text(encoding="utf-8", errors="replace") if card else None


def license_in(card: str | None) -> str | None:
    lines = (line.partition(":") for line in (card or "").partition("\n---")[0].splitlines())
    return next((value.strip(" '\"") or None for key, _, value in lines if key == "license"), None)
