"""What an output folder holds, and whether a run may write there."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from acros.adapters import config_file

WRITTEN = ("README.md", "*config.json", "*.safetensors", "tokenizer*", "*_acros.py", "train*.json", "checkpoint-*")
ASIDE = "_replaced-"  # The Trainer never pushes a name that starts with _.
SHAPE = ("base_model", "num_senses", "sense_intermediate_scale", "output_mode")


def checkpoint_folders(output_dir: str) -> list[Path]:
    """Oldest first, with any that a killed save had set aside."""
    pattern = re.compile(rf"({ASIDE})?checkpoint-\d+")
    folders = [path for path in Path(output_dir).glob("*checkpoint-*") if pattern.fullmatch(path.name)]
    return sorted(folders, key=lambda path: (int(path.name.rpartition("-")[2]), not path.name.startswith(ASIDE)))


def is_whole(checkpoint: Path) -> bool:
    """Whether its writing was not cut short. The Trainer writes its state last."""
    try:
        json.loads((checkpoint / "trainer_state.json").read_bytes())
    except (OSError, ValueError):
        return False
    return True


def last_whole_checkpoint(output_dir: str) -> Path | None:
    return next(filter(is_whole, reversed(checkpoint_folders(output_dir))), None)


@contextmanager
def rewriting_checkpoint(folder: Path) -> Iterator[None]:
    """Set an older checkpoint of the same step aside while a new one is written, and put it back if that fails."""
    aside = folder.with_name(ASIDE + folder.name)
    if is_whole(folder):
        shutil.rmtree(aside, ignore_errors=True)
        folder.rename(aside)
    try:
        yield
    except BaseException as error:
        if is_whole(folder):  # Stopped in the push or the tidying that follow the save.
            raise
        shutil.rmtree(folder, ignore_errors=True)
        if aside.exists():
            aside.rename(folder)
        if isinstance(error, RuntimeError):  # torch.save's word for a full disk
            raise OSError(f"could not write {folder} ({error}); free some space, and resume the run") from error
        raise
    finally:
        if is_whole(folder):
            shutil.rmtree(aside, ignore_errors=True)


def saved_config(checkpoint: str) -> dict[str, Any]:
    return json.loads(config_file(checkpoint).read_bytes())


def saved_run(checkpoint: str) -> dict[str, Any]:
    """The settings and results of the run that wrote `checkpoint`."""
    return (saved_config(checkpoint).get("training_runs") or [{"settings": {}, "results": {"steps": 0}}])[-1]


def check_same_run(checkpoint: str, config: Any, settings: dict[str, Any]) -> None:
    """Only the length may change: the optimizer's state would override the rest, and make the card false."""
    saved, run = saved_config(checkpoint), saved_run(checkpoint)
    now = {**{name: getattr(config, name) for name in SHAPE}, **settings}
    for name, value in {**{name: saved.get(name) for name in SHAPE}, **run["settings"]}.items():
        if name not in ("max_steps", "sense_init") and now.get(name, value) != value:
            raise ValueError(
                f"{checkpoint} was trained with {name}={value!r}, not {now[name]!r}; resume with the run's own "
                "settings, or start a new run from it with --model"
            )
    if run["results"]["steps"] > settings["max_steps"]:
        raise ValueError(f"{checkpoint} is past max_steps={settings['max_steps']}; raise it, or resume an earlier one")


def starting_checkpoint(output_dir: str, resume: str | bool | None, overwrite: bool) -> str | None:
    """The checkpoint that a run starts from, if any. Raises rather than let it replace another run unasked."""
    if Path(output_dir).is_file():
        raise NotADirectoryError(f"output_dir {output_dir} is a file; give a folder")
    last = last_whole_checkpoint(output_dir)
    finished = config_file(output_dir).exists()
    if str(resume).lower() in ("true", "last"):
        if last is None:
            raise FileNotFoundError(f"{output_dir} has no whole checkpoint to resume; drop --resume_from_checkpoint")
        return str(last)
    if resume and str(resume).lower() != "false":
        if not (Path(str(resume)) / "trainer_state.json").exists():
            raise FileNotFoundError(f"{resume} is not a whole checkpoint; pass --resume_from_checkpoint last")
        if Path(str(resume)).resolve().parent != Path(output_dir).resolve():
            starting_checkpoint(output_dir, None, overwrite)
        return str(resume)
    if finished and not overwrite:
        raise FileExistsError(
            f"{output_dir} holds a finished run; pass another --output_dir, or --overwrite_output_dir"
        )
    if last and not overwrite:
        raise FileExistsError(
            f"{output_dir} holds an unfinished run; pass --resume_from_checkpoint last, or --overwrite_output_dir"
        )
    in_the_way = next((path for pattern in WRITTEN for path in Path(output_dir).glob(pattern)), None)
    if in_the_way and not overwrite:
        raise FileExistsError(
            f"the run would replace {in_the_way}; pass another --output_dir, or --overwrite_output_dir"
        )
    return None
