"""What a checkpoint records about its run and its own files, so that a resume can check both."""

import json
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from acros_common.json_types import JsonObject
from storage_acros import OWN_NAME, check_version, write_text

RECORD_FILE = "checkpoint-record.json"
RECORD_VERSION = 1
ARGUMENTS_FILE = "training_args.json"
RECORD_KEY = "checkpoint_record"  # In `ARGUMENTS_FILE`. It tells a lost record from one that was never written.
TENSOR_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin")
CHUNK_BYTES = 1 << 22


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
        record = replace(self, files={path.name: file_checksum(path) for path in tensor_files})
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


def file_checksum(path: Path) -> str:
    """Return a file's size and CRC-32, as "SIZE:CRC". It is meant to find accidents, at the speed of the disk."""
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
    return f"{path.stat().st_size}:{crc:08x}"
