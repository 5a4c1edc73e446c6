"""Flags that both training commands share. They stand apart from the other flags, since they import the Trainer."""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from acros.trainer.arguments import PathwayArguments, option
from acros_common.cli.files import check_not_read
from acros_common.cli.flags import DELIMITER, DTYPES, ENCODING


@dataclass
class TrainingInputs:
    """The flags that are no settings of the trainer: how to read the data, and how to load the model."""

    dataset_config: str | None = option(None, "A Hub dataset's configuration.")
    split: str = option("train", "A Hub dataset's split.")
    encoding: str | None = option(None, ENCODING.help)
    delimiter: str | None = option(None, DELIMITER.help)
    dry_run: bool = option(False, "Time a few steps, estimate the run's time and memory, and save nothing.")
    dtype: str | None = option(None, "A frozen backbone's dtype: float32, or bfloat16 under --bf16, by default.")

    def backbone_dtype(self, bf16: bool) -> str:
        """Return the dtype in which to load the backbone: `--dtype`, or else bfloat16 if `bf16`, or else float32."""
        if self.dtype is None:
            return "bfloat16" if bf16 else "float32"
        if self.dtype not in DTYPES:
            raise ValueError(f"--dtype {self.dtype}; use one of {', '.join(DTYPES)}")
        return self.dtype


class GivenFlags:
    """The flags that the user typed, also those whose value is the default. A run uses each, or refuses it."""

    def __init__(self, parser: argparse.ArgumentParser, argv: Sequence[str] | None, args: PathwayArguments) -> None:
        unset = argparse.Namespace(**dict.fromkeys(vars(parser.parse_args(argv))))  # So it gets no defaults.
        self._names = {name for name, value in vars(parser.parse_args(argv, unset)).items() if value is not None}
        self._resumes = bool(args.resume_from_checkpoint)
        if "max_steps" in self and args.max_steps > 0:
            self.refuse_unused(["num_train_epochs", "step_limit"], "beside --max_steps")

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def refuse_unused(self, names: Iterable[str], when: str) -> None:
        """Raise a ValueError if one of `names` was given. A resumed run may repeat the flags that it began with."""
        for name in names:
            if name in self and not self._resumes:
                raise ValueError(f"--{name} does nothing {when}; drop it")


def check_apart(args: PathwayArguments, model: str, *data: str | None) -> None:
    """Raise a ValueError if a new run would replace the `model` that it starts from, or write among its `data`."""
    folder = Path(args.output_dir)
    check_not_read(folder / "config.json", *data)
    start = Path(model).expanduser().resolve()
    holder = start.parent if start.name.startswith("checkpoint-") else start
    if folder.resolve() == holder and not args.resume_from_checkpoint:
        raise ValueError(f"the run would replace its own base, {model}; pass another --output_dir")
