"""A run's checkpoints: find them, read what they record, and tell whether they are intact.

The Trainer would resume without a damaged file, and end on other weights. So each checkpoint has a record of its run
and of its own files, and `find_damage` holds it to that.
"""

import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

from safetensors import SafetensorError, safe_open
from transformers import TrainerState

from acros.adapters import MERGED_CONFIG, config_file
from acros_common.json_types import JsonObject
from storage_acros import OWN_NAME, NewerFormatError, check_version, write_text

STATE_FILE = "trainer_state.json"
SET_ASIDE_PREFIX = "_replaced-"
OVERWRITTEN_MARK = "overwritten"  # An empty folder, so that it cannot be half written and changes no file.
CHECKPOINT_NAME = re.compile(rf"({SET_ASIDE_PREFIX})?checkpoint-\d+")

RECORD_FILE = "checkpoint-record.json"
RECORD_VERSION = 1
ARGUMENTS_FILE = "training_args.json"
RECORD_KEY = "checkpoint_record"  # In `ARGUMENTS_FILE`. It tells a lost record from one that was never written.
TENSOR_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")
CHUNK_BYTES = 1 << 22

SHARD_INDEX = "model.safetensors.index.json"
READ_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile, SafetensorError)

#: Returns whether a file is as it was written. One that cannot be read may raise instead.
Check = Callable[[Path], bool]


def step_of(checkpoint: str | Path) -> int:
    """Return the step at which `checkpoint` was saved, from its name."""
    return int(str(checkpoint).rpartition("-")[2])


def checkpoint_folders(output_dir: str) -> list[Path]:
    """Return the checkpoints in `output_dir`, oldest first, with any that a killed save had set aside."""

    def order(folder: Path) -> tuple[int, bool]:
        is_in_place = not folder.name.startswith(SET_ASIDE_PREFIX)
        return step_of(folder), is_in_place

    folders = [path for path in Path(output_dir).glob("*checkpoint-*") if CHECKPOINT_NAME.fullmatch(path.name)]
    return sorted(filter(Path.is_dir, folders), key=order)


def is_whole(checkpoint: Path) -> bool:
    """Return whether the writing of `checkpoint` was not cut short. The Trainer writes its state last."""
    try:
        json.loads((checkpoint / STATE_FILE).read_bytes())
    except (OSError, ValueError):
        return False
    return True


def mark_overwritten(checkpoint: Path) -> None:
    """Keep `checkpoint` from being resumed, from now until the run that replaces it can delete it."""
    (checkpoint / OVERWRITTEN_MARK).mkdir(exist_ok=True)


def is_overwritten(checkpoint: Path) -> bool:
    """Return whether a later run has begun to replace the one that wrote `checkpoint`."""
    return (checkpoint / OVERWRITTEN_MARK).exists()


def last_whole_checkpoint(output_dir: str) -> Path | None:
    """Return the newest checkpoint in `output_dir` that was written to the end and not overwritten, if any."""
    for checkpoint in reversed(checkpoint_folders(output_dir)):
        if is_whole(checkpoint) and not is_overwritten(checkpoint):
            return checkpoint
    return None


def saved_config(checkpoint: str) -> JsonObject:
    """Return the ACROS configuration in `checkpoint`, whether that holds a whole model or an adapter."""
    return json.loads(config_file(checkpoint).read_bytes())


def saved_run(checkpoint: str) -> JsonObject:
    """Return the `settings` and `results` of the run that wrote `checkpoint`, as this release would have."""
    runs = saved_config(checkpoint).get("training_runs")
    if not runs:
        return {"settings": {}, "results": {"steps": 0}}
    return _migrated(runs[-1])


def _migrated(run: JsonObject) -> JsonObject:
    """A run from before a setting existed had the value that turns it off."""
    turned_off = {
        "induction": {"min_gate": None},
        "sensia": {"lm_weight": 1.0, "guide_weight": 0.0, "source_lm_weight": 0.0, "predict_end": False},
    }
    return {**run, "settings": turned_off.get(run["kind"], {}) | run["settings"]}


@dataclass(frozen=True)
class RunRecord:
    """All that decides a run's weights, beyond the settings in its model card.

    Attributes:
        settings: Arguments that the card leaves out.
        fingerprints: A digest of each input, such as the training data, by its name in messages.
        data_limit: How many characters of the training text its digest covers at most, if there is a limit.
        environment: What can change the last bits of the arithmetic.
        rows_checksum: Of the rows that the run has trained on, if its data is not all in memory.
        files: The checksum of each file of tensors in the checkpoint.
    """

    settings: JsonObject
    fingerprints: dict[str, str]
    data_limit: int | None
    environment: JsonObject
    rows_checksum: int | None = None
    files: dict[str, str] = field(default_factory=dict)

    def save(self, checkpoint: Path) -> None:
        """Write the record into `checkpoint`, with the checksums of the tensors that are there now."""
        tensor_files = sorted(path for path in checkpoint.iterdir() if path.suffix in TENSOR_SUFFIXES)
        record = replace(self, files={path.name: _file_checksum(path) for path in tensor_files})
        text = json.dumps({"format_version": RECORD_VERSION, **asdict(record)}, indent=2)
        write_text(checkpoint / RECORD_FILE, text, OWN_NAME)


def read_record(checkpoint: str | Path) -> RunRecord | None:
    """Return the record in `checkpoint`, or None if the release that wrote it kept none."""
    path = Path(checkpoint, RECORD_FILE)
    if not path.exists() and RECORD_KEY not in json.loads(Path(checkpoint, ARGUMENTS_FILE).read_bytes()):
        return None
    fields = json.loads(path.read_bytes())
    check_version(path, fields["format_version"], RECORD_VERSION)
    return RunRecord(
        settings=dict(fields["settings"]),
        fingerprints=dict(fields["fingerprints"]),
        data_limit=fields["data_limit"],
        environment=dict(fields["environment"]),
        rows_checksum=fields["rows_checksum"],
        files=dict(fields["files"]),
    )


def _file_checksum(path: Path) -> str:
    """Return a file's size and CRC-32, as "SIZE:CRC". It is meant to find accidents, at the speed of the disk."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
    return f"{path.stat().st_size}:{crc:08x}"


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
    return _file_checksum(path)
