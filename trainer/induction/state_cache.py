"""Keep the frozen backbone's last states on disk, so that later passes over the text run only the pathway.

Shapes: B batch, T tokens, D the width of the head.
"""

import hashlib
import tempfile
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from storage_acros import SCRATCH_PREFIX


class StateCache:
    """A file for each row of tokens, in a hidden folder under `parent`. The folder goes when this object does."""

    def __init__(self, parent: str) -> None:
        Path(parent).mkdir(parents=True, exist_ok=True)
        self._folder = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True)

    def read(self, inputs: dict[str, Tensor]) -> Tensor | None:
        """Return the states (B,T,D) of a right-padded batch, or None unless all its rows have been written."""
        files = self._files(inputs)
        if not all(file.exists() for file in files):
            return None
        states = pad_sequence([load_file(file)["states"] for file in files], batch_first=True)
        return states.to(inputs["input_ids"].device)

    def write(self, inputs: dict[str, Tensor], states: Tensor) -> None:
        """Keep the `states` (B,T,D) of that batch."""
        lengths = inputs["attention_mask"].sum(1).tolist()
        for file, row, length in zip(self._files(inputs), states.detach(), lengths, strict=True):
            if not file.exists():
                save_file({"states": row[:length].contiguous()}, file)

    def _files(self, inputs: dict[str, Tensor]) -> list[Path]:
        files = []
        for ids, positions, mask in zip(
            inputs["input_ids"], inputs["position_ids"], inputs["attention_mask"], strict=True
        ):
            row = [ids[mask.bool()].tolist(), positions[mask.bool()].tolist()]
            files.append(Path(self._folder.name, hashlib.sha256(str(row).encode()).hexdigest()))
        return files
