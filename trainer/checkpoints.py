"""Find a run's checkpoints, and read what they record."""

import json
import re
from pathlib import Path

from acros.adapters import config_file
from acros_common.json_types import JsonObject

STATE_FILE = "trainer_state.json"
SET_ASIDE_PREFIX = "_replaced-"
OVERWRITTEN_MARK = "overwritten"  # An empty folder, so that it cannot be half written and changes no file.
CHECKPOINT_NAME = re.compile(rf"({SET_ASIDE_PREFIX})?checkpoint-\d+")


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
    """Return the `settings` and `results` of the run that wrote `checkpoint`."""
    runs = saved_config(checkpoint).get("training_runs")
    if not runs:
        return {"settings": {}, "results": {"steps": 0}}
    return runs[-1]
