"""Find the file that keeps a checkpoint from being resumed. The Trainer would go on without it, to other weights."""

import json
import zipfile
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import Path

from safetensors import SafetensorError, safe_open
from transformers import TrainerState

from acros.adapters import MERGED_CONFIG
from acros.trainer.checkpoints import STATE_FILE, saved_run
from acros.trainer.run_record import ARGUMENTS_FILE, RECORD_FILE, file_checksum, read_record
from storage_acros import NewerFormatError

SHARD_INDEX = "model.safetensors.index.json"
READ_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile, SafetensorError)

#: Returns whether a file is as it was written. One that cannot be read may raise instead.
Check = Callable[[Path], bool]


def find_damage(checkpoint: str | Path) -> str | None:
    """Return, in words, the first file of `checkpoint` that is missing or damaged. None if it can be resumed."""
    for path, is_intact in _checks(Path(checkpoint)):
        if not path.is_file():
            return f"{path} is missing"
        try:
            if not is_intact(path):
                return f"{path} is damaged"
        except NewerFormatError:
            raise
        except READ_ERRORS:
            return f"{path} is damaged"
    return None


def _checks(checkpoint: Path) -> Iterator[tuple[Path, Check]]:
    """Each file that a resume needs, with its check. A file is read here only once it has passed."""
    yield checkpoint / STATE_FILE, _is_trainer_state
    yield checkpoint / ARGUMENTS_FILE, _is_json_object
    is_adapter = any(checkpoint.glob("adapter_*"))
    yield checkpoint / (MERGED_CONFIG if is_adapter else "config.json"), _describes_this_step
    if is_adapter:
        yield checkpoint / "adapter_config.json", _is_json_object
    is_sharded = any(checkpoint.glob("model-*.safetensors"))
    if is_sharded:
        yield checkpoint / SHARD_INDEX, _lists_shards
    yield checkpoint / "scheduler.pt", _is_torch_file  # First, since a run with save_only_model has no record either.

    try:
        record = read_record(checkpoint)
    except READ_ERRORS:
        yield checkpoint / RECORD_FILE, lambda path: read_record(checkpoint) is not None
        return
    if record is not None:
        for name, checksum in record.files.items():
            yield checkpoint / name, partial(_has_checksum, checksum)
        return

    weights = ["adapter_model.safetensors" if is_adapter else "model.safetensors"]
    for name in _shards(checkpoint / SHARD_INDEX) if is_sharded else weights:
        yield checkpoint / name, _is_safetensors
    yield checkpoint / "optimizer.pt", _is_torch_file
    processes = len(list(checkpoint.glob("rng_state_*.pth")))
    random_states = [f"rng_state_{index}.pth" for index in range(max(processes, 2))] if processes else ["rng_state.pth"]
    for name in random_states:
        yield checkpoint / name, _is_torch_file


def _is_json_object(path: Path) -> bool:
    return isinstance(json.loads(path.read_text(encoding="utf-8")), dict)


def _is_trainer_state(path: Path) -> bool:
    return TrainerState.load_from_json(str(path)).global_step > 0


def _describes_this_step(config: Path) -> bool:
    """A file that was edited, or copied from another checkpoint, may not."""
    checkpoint = config.parent
    run = saved_run(str(checkpoint))
    step = TrainerState.load_from_json(str(checkpoint / STATE_FILE)).global_step
    return run["results"]["steps"] == step and step <= run["settings"]["max_steps"]


def _shards(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))


def _lists_shards(index: Path) -> bool:
    return bool(_shards(index))


def _is_safetensors(path: Path) -> bool:
    with safe_open(path, "pt") as tensors:
        return bool(tensors.keys())


def _is_torch_file(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return archive.testzip() is None


def _has_checksum(expected: str, path: Path) -> bool:
    status = path.stat()
    return _remembered_checksum(path.absolute(), status.st_size, status.st_ctime_ns, status.st_mtime_ns) == expected


@lru_cache
def _remembered_checksum(path: Path, *size_and_times: int) -> str:
    """A command asks for its checkpoint before it loads the model, and again after. Gigabytes are read once."""
    return file_checksum(path)
