"""The Hub: telling an id from a path, listing a repository, and opening a dataset as a stream."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, get_session
from huggingface_hub.errors import HfHubHTTPError

_DATASET_PREFIX = "hf://datasets/"
_HUB_ID = re.compile(r"(?!\.)(?P<owner>[\w.-]+/)?[\w.-]+")
_FILE_EXTENSION = re.compile(r"\.(?!v\d+$)[a-z]\w*$", re.IGNORECASE)  # ".7" and ".v2" are versions


def is_hub_id(source: str, *, needs_owner: bool = True, file_suffixes: tuple[str, ...] = ()) -> bool:
    """Return whether `source` is spelled as a Hub id, and not as a path. The disk is not consulted.

    Args:
        needs_owner: Accept only "owner/name". Some models, such as "gpt2", have no owner.
        file_suffixes: Endings that mark a mistyped file, such as ".safetensors".
    """
    match = _HUB_ID.fullmatch(source)
    if match is None or source.endswith(file_suffixes):
        return False
    return match["owner"] is not None or not needs_owner


def dataset_id(source: str) -> str | None:
    """Return the dataset id that `source` spells, or None if it is meant as a local path.

    A corpus may be a file of any kind, so any extension marks a path, and so does an owner that is a local folder.
    The prefix "hf://datasets/" overrides both.
    """
    if source.startswith(_DATASET_PREFIX):
        return source.removeprefix(_DATASET_PREFIX)
    if not is_hub_id(source) or not source.isascii():
        return None
    owner, name = source.split("/")
    if os.path.isdir(owner) or name.startswith(".") or _FILE_EXTENSION.search(name):
        return None
    return source


def hub_options(name: str) -> dict[str, Any]:
    """Return keyword arguments for loading a model: if the Hub does not answer, those that use the cache at once.

    Without them, each of the model's files is retried in turn.
    """
    try:
        if name and not os.path.exists(name):
            get_session().head(f"{constants.ENDPOINT}/{name}/resolve/main/config.json", timeout=10)
    except Exception:  # the HTTP library, and so the class of a network error, varies by release
        return {"local_files_only": True}
    return {}


def repo_files(repo: str, repo_type: str = "model", **options: Any) -> list[str]:
    """List a Hub repository's files; when the Hub cannot be reached, those of them that are cached."""
    if not options.get("local_files_only"):
        api = HfApi(token=options.get("token"))
        try:
            return api.list_repo_files(repo, revision=options.get("revision"), repo_type=repo_type)
        except HfHubHTTPError:
            raise
        except Exception:  # the HTTP library, and so the class of a network error, varies by release
            pass
    return _cached_files(repo, repo_type, options.get("revision") or "main", options.get("cache_dir"))


def _cached_files(repo: str, repo_type: str, revision: str, cache_dir: str | Path | None) -> list[str]:
    folder_name = f"{repo_type}s--{repo.replace('/', '--')}"
    cache = Path(cache_dir or constants.HF_HUB_CACHE, folder_name)
    reference = cache / "refs" / revision
    commit = reference.read_text() if reference.is_file() else revision
    snapshot = cache / "snapshots" / commit
    if not snapshot.is_dir():
        raise OSError(f"could not reach {repo} at {constants.ENDPOINT}, and it is not cached; check the network")
    return [file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*") if file.is_file()]


def stream_dataset(name: str, config_name: str | None, split: str) -> Iterable[object]:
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
