"""Decide where a run starts, and whether it may write to its output folder."""

from pathlib import Path

from acros.adapters import config_file
from acros.trainer.checkpoints import STATE_FILE, last_whole_checkpoint

WRITTEN = ("README.md", "*config.json", "*.safetensors", "tokenizer*", "*_acros.py", "train*.json", "checkpoint-*")


def starting_checkpoint(output_dir: str, resume: str | bool | None, overwrite: bool) -> str | None:
    """Return the checkpoint that a run starts from, or None for a new run.

    Args:
        output_dir: Where the run writes.
        resume: A checkpoint's folder; "last" or True for the newest in `output_dir`; None or False for a new run.
        overwrite: Whether the run may replace what `output_dir` holds. If not, that is a FileExistsError.
    """
    if Path(output_dir).is_file():
        raise NotADirectoryError(f"output_dir {output_dir} is a file; give a folder")

    word = str(resume or False).lower()  # The command line gives True and False as text.
    if word in ("true", "last"):
        last = last_whole_checkpoint(output_dir)
        if last is None:
            raise FileNotFoundError(f"{output_dir} has no whole checkpoint to resume; drop --resume_from_checkpoint")
        return str(last)
    if word == "false":
        if not overwrite:
            _check_nothing_is_replaced(output_dir)
        return None

    checkpoint = Path(str(resume))
    if not (checkpoint / STATE_FILE).exists():
        raise FileNotFoundError(f"{resume} is not a whole checkpoint; pass --resume_from_checkpoint last")
    is_from_elsewhere = checkpoint.resolve().parent != Path(output_dir).resolve()
    if is_from_elsewhere and not overwrite:
        _check_nothing_is_replaced(output_dir)
    return str(resume)


def _check_nothing_is_replaced(output_dir: str) -> None:
    if config_file(output_dir).exists():
        raise FileExistsError(
            f"{output_dir} holds a finished run; pass another --output_dir, or --overwrite_output_dir"
        )
    if last_whole_checkpoint(output_dir):
        raise FileExistsError(
            f"{output_dir} holds an unfinished run; pass --resume_from_checkpoint last, or --overwrite_output_dir"
        )
    for pattern in WRITTEN:
        in_the_way = next(Path(output_dir).glob(pattern), None)
        if in_the_way:
            raise FileExistsError(
                f"the run would replace {in_the_way}; pass another --output_dir, or --overwrite_output_dir"
            )
