"""Flags that both training commands share. They stand apart from the other flags, since they import the Trainer."""

from dataclasses import dataclass

from acros.trainer.options import option
from acros_common.models.precision import DTYPES


@dataclass
class TrainingInputs:
    """The flags that are no settings of the trainer: how to read the data, and how to load the model."""

    dataset_config: str | None = option(None, "A Hub dataset's configuration.")
    split: str = option("train", "A Hub dataset's split.")
    encoding: str | None = option(None, "The files' encoding, if it is not Unicode.")
    delimiter: str | None = option(None, "A table's separator, if it is not detected.")
    dry_run: bool = option(False, "Time a few steps, estimate the run's time and memory, and save nothing.")
    dtype: str | None = option(None, "A frozen backbone's dtype: float32, or bfloat16 under --bf16, by default.")

    def backbone_dtype(self, bf16: bool) -> str:
        """Return the dtype in which to load the backbone: `--dtype`, or else bfloat16 if `bf16`, or else float32."""
        if self.dtype is None:
            return "bfloat16" if bf16 else "float32"
        if self.dtype not in DTYPES:
            raise ValueError(f"--dtype {self.dtype}; use one of {', '.join(DTYPES)}")
        return self.dtype
