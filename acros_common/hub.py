"""The Hub: telling an id from a path, and reading from it, or from the cache while it is down."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from huggingface_hub import HfApi, constants, hf_hub_download, snapshot_download
from huggingface_hub.errors import (
    HfHubHTTPError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RevisionNotFoundError,
)

from hub_acros import is_outage, with_cache_fallback

_DATASET_PREFIX = "hf://datasets/"
_PARQUET_BRANCH = "refs/convert/parquet"  # where the Hub keeps its own conversion of a dataset
_SHARD = re.compile(r"(.*)-\d+-of-(\d+)\D.*")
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


def hub_options(name: str, repo_type: str = "model", **options: Any) -> dict[str, Any]:
    """Return the loading `options` for `name`, with `local_files_only` if the Hub is down or out of reach."""
    return with_cache_fallback(name, options, repo_type)


def not_cached(repo: str, what: str = "it") -> FileNotFoundError:
    """Return the error for something that neither the Hub nor the cache can give."""
    return FileNotFoundError(
        f"could not reach {repo} at {constants.ENDPOINT}, and {what} is not cached; check the network, or try later"
    )


def download_file(repo: str, name: str, repo_type: str = "model", **options: Any) -> Path:
    """Return one file of a Hub repository. `options` are those of `hf_hub_download`."""
    options = hub_options(repo, repo_type, **options)
    try:
        return Path(hf_hub_download(repo, name, repo_type=repo_type, **options))
    except LocalEntryNotFoundError as error:
        raise not_cached(repo, f"its {name}") from error


def download_folder(repo: str, patterns: Iterable[str]) -> Path:
    """Return a folder with those files of a model's repository that match `patterns`."""
    try:
        return Path(snapshot_download(repo, allow_patterns=list(patterns), **hub_options(repo)))
    except LocalEntryNotFoundError as error:
        raise not_cached(repo) from error


def repo_files(repo: str, repo_type: str = "model", **options: Any) -> list[str]:
    """List a Hub repository's files; while the Hub is down, those of them that are cached."""
    if not hub_options(repo, repo_type, **options).get("local_files_only"):
        api = HfApi(token=options.get("token"))
        try:
            return api.list_repo_files(repo, revision=options.get("revision"), repo_type=repo_type)
        except HfHubHTTPError as error:
            if not is_outage(error.response.status_code):  # Listings have a rate limit of their own.
                raise
        except Exception:  # the HTTP library, and so the class of a network error, varies by release
            pass
    snapshot = _cached_snapshot(repo, repo_type, options.get("revision") or "main", options.get("cache_dir"))
    return [file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*") if file.is_file()]


def cache_folder(repo: str, repo_type: str = "model", cache_dir: str | Path | None = None) -> Path:
    """Return where the Hub's cache keeps a repository."""
    return Path(cache_dir or constants.HF_HUB_CACHE, f"{repo_type}s--{repo.replace('/', '--')}").expanduser()


def _cached_snapshot(repo: str, repo_type: str, revision: str = "main", cache_dir: str | Path | None = None) -> Path:
    cache = cache_folder(repo, repo_type, cache_dir)
    reference = cache / "refs" / revision
    commit = reference.read_text() if reference.is_file() else revision
    snapshot = cache / "snapshots" / commit
    if not snapshot.is_dir():
        raise not_cached(repo)
    return snapshot


@contextmanager
def offline(settings: ModuleType = constants) -> Iterator[None]:
    """Turn on a library's offline mode, in all threads, for a call that takes no `local_files_only`."""
    before = settings.HF_HUB_OFFLINE
    vars(settings)["HF_HUB_OFFLINE"] = True
    try:
        yield
    finally:
        vars(settings)["HF_HUB_OFFLINE"] = before


def stream_dataset(name: str, config_name: str | None, split: str) -> Iterable[object]:
    """Open one split of a Hub dataset without downloading it; while the Hub is down, an earlier download of it.

    `datasets` no longer runs a dataset's loading script, so such a one is read from the Hub's Parquet conversion.
    """
    import datasets

    if hub_options(name, "dataset"):
        return _cached_dataset(name, config_name, split)
    try:
        return datasets.load_dataset(name, config_name, split=split, streaming=True)
    except Exception as error:  # datasets, huggingface_hub and the HTTP client share no base class
        cause = " ".join(str(error).split())
        if isinstance(error, RuntimeError) and "scripts are no longer supported" in cause:
            return _converted_dataset(name, config_name, split)
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(
                f"no such file or Hub dataset: {name} ({cause}); check the name; if private, run `hf auth login`"
            ) from error
        raise ValueError(
            f"{name} is not a file and could not be opened as a Hub dataset with config_name={config_name!r} and "
            f"split={split!r} ({cause}); check these and the connection"
        ) from error


def _cached_dataset(name: str, config_name: str | None, split: str) -> Iterable[object]:
    """A stream leaves no rows behind, but `datasets.load_dataset` and `hf download` each keep theirs."""
    import datasets

    with offline(), offline(datasets.config):
        with suppress(OSError, ValueError):
            return datasets.load_dataset(name, config_name, split=split).to_iterable_dataset()
        with suppress(OSError, ValueError):
            return _converted_dataset(name, config_name, split)
        try:
            snapshot = _cached_snapshot(name, "dataset")
            rows = datasets.load_dataset(str(snapshot), config_name, split=split, streaming=True)
        except (OSError, ValueError) as error:
            raise not_cached(name, f"its {split} split") from error
    _check_all_shards(name, split, snapshot)
    warnings.warn(f"could not reach {name}; reading its files in {snapshot}, which may not be all", stacklevel=2)
    return rows


def _check_all_shards(name: str, split: str, snapshot: Path) -> None:
    """A shard's name, such as train-00001-of-00004.parquet, tells how many there are."""
    shards = [_SHARD.fullmatch(str(file)) for file in snapshot.rglob(f"{split}-*-of-*")]
    for (series, total), count in Counter(shard.groups() for shard in shards if shard).items():
        if count < int(total):
            raise not_cached(name, f"the rest of {Path(series).name}, beyond {count} of its {int(total)} files,")


@dataclass(frozen=True)
class _ParquetRows:
    """The rows of some files of a dataset's Parquet conversion. A file is downloaded when it is reached."""

    repo: str
    files: list[str]

    def __iter__(self) -> Iterator[object]:
        from pyarrow.parquet import ParquetFile

        for name in self.files:
            with ParquetFile(download_file(self.repo, name, "dataset", revision=_PARQUET_BRANCH)) as table:
                for batch in table.iter_batches(batch_size=256):
                    yield from batch.to_pylist()


def _converted_dataset(name: str, config_name: str | None, split: str) -> _ParquetRows:
    """The conversion's files are named CONFIG/SPLIT/0000.parquet."""
    try:
        listed = repo_files(name, "dataset", revision=_PARQUET_BRANCH)
    except RevisionNotFoundError:
        listed = []
    files = sorted(file for file in listed if file.endswith(".parquet"))
    if not files:
        raise ValueError(
            f"{name} needs a loading script, which `datasets` no longer runs, and the Hub has no Parquet conversion "
            "of it; download its files, and give one of those"
        )
    configs = sorted({file.partition("/")[0] for file in files})
    if config_name is None and len(configs) == 1:
        config_name = configs[0]
    if config_name not in configs:
        raise ValueError(f"{name} has no configuration {config_name!r}; use one of {', '.join(configs)}")

    # The Hub converts only the start of a very large split.
    folders = (f"{config_name}/{split}/", f"{config_name}/partial-{split}/")
    chosen = [file for file in files if file.startswith(folders)]
    if not chosen:
        splits = sorted({file.split("/")[1] for file in files if file.startswith(f"{config_name}/")})
        raise ValueError(f"{name} ({config_name}) has no split {split!r}; use one of {', '.join(splits)}")
    if not chosen[0].startswith(folders[0]):
        warnings.warn(f"the Hub has converted only the start of {name}'s {split} split; reading that", stacklevel=3)
    return _ParquetRows(name, chosen)


def find_artifact(source: str, name: str, remedy: str, **options: Any) -> Path:
    """Return an artifact's one file: `source` itself, the file `name` in that folder, or that of a Hub repository."""
    path = Path(source).expanduser()
    missing = FileNotFoundError(f"{source} has no {name}; {remedy}")
    if path.is_dir():
        if not (path / name).is_file():
            raise missing
        return path / name
    if path.is_file():
        return path
    if not is_hub_id(source, file_suffixes=(".safetensors",)):
        raise FileNotFoundError(f"no such file or folder: {source}; give one, or a Hub id such as you/name")
    try:
        return download_file(source, name, **options)
    except RemoteEntryNotFoundError as error:
        raise missing from error
