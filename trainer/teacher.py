"""The frozen backbone's states: as the teacher of distillation, and on disk, so that later passes run only the pathway.

Shapes: B batch, T tokens, N tokens that have a label, D the width of the head, V vocabulary.
"""

import copy
import hashlib
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from backbone_acros import Head, head_input
from modeling_acros import AcrosForCausalLM, AcrosOutput
from storage_acros import SCRATCH_PREFIX


def distillation_loss(logits: Tensor, teacher_logits: Tensor, temperature: float) -> Tensor:
    """Return Equation 5: KL(teacher || student) at `temperature`, from their logits, each (N,V)."""
    teacher = (teacher_logits.float() / temperature).log_softmax(-1)
    student = (logits.float() / temperature).log_softmax(-1)
    return torch.dot(teacher.exp().flatten(), (teacher - student).flatten())


class Teacher:
    """The backbone as it was before training.

    That is the model's own, whose states the student's pass has computed already. Only if `backbone_is_trained` is a
    copy kept, on `device`, and run apart.

    Attributes:
        backbone: The copy, or the model's own.
        logits_of: The teacher's head, from states (N,D) to logits (N,V).
    """

    def __init__(self, model: AcrosForCausalLM, backbone_is_trained: bool, device: torch.device) -> None:
        self._copy = None
        self.logits_of = model.logits_of
        if backbone_is_trained:
            self._copy = copy.deepcopy(model.backbone).eval().to(device)
            self.logits_of = Head(self._copy)
        self.backbone = self._copy or model.backbone

    def own_weights(self) -> list[Tensor]:
        """Return the weights that the teacher does not share with the model, and that no checkpoint holds."""
        return [] if self._copy is None else list(self._copy.parameters())

    def states(self, inputs: dict[str, Tensor], student_output: AcrosOutput) -> Tensor:
        """Return what the teacher's head reads for the batch `inputs`: (B,T,D)."""
        if self._copy is None:
            return student_output["base_states"].to(student_output["final_states"].device)
        return head_input(self._copy, input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"])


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
