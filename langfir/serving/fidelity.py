"""How closely an adapter follows the hooks that it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from langfir.serving.factors import Factors, adapted
from langfir.serving.transcripts import Batch, answer_log_probabilities, hooked
from langfir.vector.hooks import Intervention

POOR_FIT = 0.5


@dataclass(frozen=True)
class Fidelity:
    """An adapter beside the hooks, on held-out prompts and the hooks' own answers. The control has no adapter.

    Attributes:
        prompts, tokens: how many were held out, and how many tokens their answers have.
        kl, control_kl: the mean KL divergence of the next token from the hooked model's, in nats.
        agreement, control_agreement: the share of tokens at which the likeliest one is the hooked model's.
    """

    prompts: int
    tokens: int
    kl: float
    control_kl: float
    agreement: float
    control_agreement: float

    @property
    def explained(self) -> float:
        """The share of the hooks' effect that the adapter has: 1 is all of it, and 0 is no better than no adapter."""
        return 1 - self.kl / self.control_kl if self.control_kl > 0 else 1.0

    @property
    def is_poor(self) -> bool:
        """Whether the adapter has less than half of the hooks' effect."""
        return not self.explained >= POOR_FIT

    def __str__(self) -> str:
        return (
            f"the adapter has {self.explained:.0%} of the vector's effect on {self.tokens} held-out tokens: "
            f"KL {self.kl:.3g} against {self.control_kl:.3g} without it; the same next token "
            f"{self.agreement:.0%} of the time, against {self.control_agreement:.0%}"
        )


@torch.no_grad()
def measure(
    model: PreTrainedModel, adapter: Sequence[Factors], interventions: Sequence[Intervention], batch: Batch
) -> Fidelity:
    """Return how closely the model under `adapter` follows the model under `interventions`, on `batch`."""
    control = answer_log_probabilities(model, batch)
    with hooked(model, interventions, batch):
        wanted = answer_log_probabilities(model, batch)
    with adapted(adapter):
        reached = answer_log_probabilities(model, batch)
    return Fidelity(
        prompts=len(batch.steps),
        tokens=len(wanted),
        kl=divergence(wanted, reached).item(),
        control_kl=divergence(wanted, control).item(),
        agreement=_agreement(wanted, reached),
        control_agreement=_agreement(wanted, control),
    )


def divergence(wanted: Tensor, reached: Tensor) -> Tensor:
    """Return the mean of KL(wanted || reached), from log-probabilities (positions, vocabulary)."""
    return torch.nn.functional.kl_div(reached, wanted, reduction="batchmean", log_target=True)


def _agreement(wanted: Tensor, reached: Tensor) -> float:
    return (wanted.argmax(-1) == reached.argmax(-1)).float().mean().item()
