"""A run's output folder: where the run starts, what it may replace, and the lock that keeps a second run out."""

import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from acros.adapters import ADAPTER, config_file
from acros.trainer.checkpoints import (
    ARGUMENTS_FILE,
    OVERWRITTEN_MARK,
    STATE_FILE,
    checkpoint_folders,
    find_damage,
    is_overwritten,
    last_whole_checkpoint,
)
from saving_acros import CHECKPOINT
from storage_acros import CARD, NEW_FOLDER, Kind, check_folder, holding, mentions

#: A run saves a checkpoint or an adapter, and either may replace the other.
RUN = replace(
    ADAPTER,
    name="part of an earlier run",
    recognise=lambda config: (CHECKPOINT if config.name in CHECKPOINT.marks else ADAPTER).recognise(config),
    marks=(*CHECKPOINT.marks, *ADAPTER.marks),
    remedy="pass another --output_dir",
)
_ARGUMENTS = Kind(recognise=lambda path: mentions(path, '"sense_learning_rate"'))
SIDE_FILES = ("generation_config.json", "tokenizer*", "chat_template.jinja", "*_acros.py", ARGUMENTS_FILE, STATE_FILE)

LOCK_FILE = "_checkpoint-writer.lock"  # The system frees it when its process ends, even by a kill.


def starting_checkpoint(output_dir: str, resume: str | bool | None, overwrite: bool) -> str | None:
    """Return the checkpoint that a run starts from, or None for a new run.

    Args:
        output_dir: Where the run writes.
        resume: A checkpoint's folder; "last" or True for the newest in `output_dir`; None or False for a new run.
        overwrite: Whether the run may replace an earlier run in `output_dir`. If not, that is a FileExistsError.
    """
    _check_only_runs_are_in_the_way(output_dir)
    word = str(resume or False).lower()  # The command line gives True and False as text.
    if word in ("true", "last"):
        return str(_last_intact_checkpoint(output_dir))
    if word == "false":
        if not overwrite:
            _check_nothing_is_replaced(output_dir)
        return None

    checkpoint = os.path.expanduser(str(resume))
    _check_can_be_resumed(Path(checkpoint))
    if not overwrite and not _holds(output_dir, checkpoint):
        _check_nothing_is_replaced(output_dir)
    return checkpoint


def replaced_checkpoints(output_dir: str, start: str | None) -> list[Path]:
    """Return the checkpoints in `output_dir` that are not of the run that starts from `start`, or afresh."""
    folders = checkpoint_folders(output_dir)
    if start is not None and _holds(output_dir, start):
        return list(filter(is_overwritten, folders))
    return folders


def _holds(output_dir: str, checkpoint: str) -> bool:
    folder = Path(output_dir).resolve()
    return folder in (Path(checkpoint).resolve().parent, Path(checkpoint).parent.resolve())  # Either may be a link.


def _last_intact_checkpoint(output_dir: str) -> Path:
    folders = checkpoint_folders(output_dir)
    candidates = [folder for folder in folders if not is_overwritten(folder)]
    if folders and not candidates:
        raise FileNotFoundError(
            f"{output_dir} has only checkpoints of a run that was overwritten, and the new run saved none; "
            "start it again with --overwrite_output_dir, and drop --resume_from_checkpoint"
        )

    faults: list[str] = []
    for checkpoint in reversed(candidates):
        damage = find_damage(checkpoint)
        if damage is None:
            if faults:
                warnings.warn(f"{faults[0]}; resuming from {checkpoint.name}", stacklevel=2)
            return checkpoint
        faults.append(damage)
    if faults:
        raise FileNotFoundError(
            f"{output_dir} has no whole checkpoint to resume: {faults[0]}; restore that file, or start again with "
            "--overwrite_output_dir in place of --resume_from_checkpoint"
        )
    raise FileNotFoundError(f"{output_dir} has no whole checkpoint to resume; drop --resume_from_checkpoint")


def _check_can_be_resumed(checkpoint: Path) -> None:
    if is_overwritten(checkpoint):
        raise FileNotFoundError(
            f"{checkpoint} is of a run that was overwritten; pass --resume_from_checkpoint last, or to go back to that "
            f"run, delete {checkpoint / OVERWRITTEN_MARK}"
        )
    damage = find_damage(checkpoint)
    if damage is not None:
        raise FileNotFoundError(f"{checkpoint} is not a whole checkpoint: {damage}; pass --resume_from_checkpoint last")


def _check_nothing_is_replaced(output_dir: str) -> None:
    if config_file(output_dir).exists():
        raise FileExistsError(
            f"{output_dir} holds a finished run; pass another --output_dir, or --overwrite_output_dir"
        )
    if last_whole_checkpoint(output_dir):
        raise FileExistsError(
            f"{output_dir} holds an unfinished run; pass --resume_from_checkpoint last, or --overwrite_output_dir"
        )
    if Path(output_dir, CARD).exists():
        raise FileExistsError(
            f"the run's card would replace {Path(output_dir, CARD)}; pass another --output_dir, or "
            "--overwrite_output_dir to run without a card"
        )


def _check_only_runs_are_in_the_way(output_dir: str) -> None:
    """No flag lets a run replace what no run wrote, such as a plain model or another trainer's checkpoints."""
    check_folder(output_dir, RUN, SIDE_FILES)
    for checkpoint in checkpoint_folders(output_dir):
        is_ours = RUN.fills(checkpoint) or _ARGUMENTS.is_earlier(checkpoint / ARGUMENTS_FILE)  # One may be damaged.
        if not is_ours and not is_overwritten(checkpoint):
            check_folder(checkpoint, RUN, NEW_FOLDER.parts)


@contextmanager
def sole_trainer_in(output_dir: str) -> Iterator[None]:
    """Hold `output_dir` for one run, or raise a FileExistsError if another holds it."""
    Path(output_dir).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(FileLock(Path(output_dir, LOCK_FILE), timeout=0)))
        except Timeout:
            raise FileExistsError(
                f"another trainer is running in {output_dir}; wait for it to end, or pass another --output_dir"
            ) from None
        yield


def check_no_trainer_in(output_dir: str) -> None:
    """Raise a FileExistsError if a run holds `output_dir`. It makes no folder."""
    if Path(output_dir, LOCK_FILE).exists():
        with sole_trainer_in(output_dir):
            pass
