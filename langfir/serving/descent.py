"""Improve an adapter by gradient, for models in which the closed form is only a start."""

import random
from collections.abc import Sequence

import torch
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from langfir.serving.factors import Factors, adapted
from langfir.serving.fidelity import divergence
from langfir.serving.transcripts import Transcript, answer_log_probabilities, as_batch, hooked
from langfir.vector.hooks import Intervention

BATCH_SIZE = 8
LEARNING_RATE = 0.05  # of each factor's root mean square, since the models' scales differ by orders of magnitude


@torch.enable_grad()
def descend(
    model: PreTrainedModel,
    start: Sequence[Factors],
    interventions: Sequence[Intervention],
    transcripts: Sequence[Transcript],
    positions: str,
    steps: int,
    progress: bool,
) -> list[Factors]:
    """Return `start` after `steps` of Adam on the KL divergence from the hooked model's next-token distributions."""
    adapter = [
        Factors(outlet, down.clone().requires_grad_(), up.clone().requires_grad_()) for outlet, down, up in start
    ]
    matrices = [matrix for factors in adapter for matrix in (factors.down, factors.up)]
    rates = [LEARNING_RATE * matrix.square().mean().sqrt().item() for matrix in matrices]
    optimizer = torch.optim.Adam(
        [{"params": [matrix], "lr": rate} for matrix, rate in zip(matrices, rates, strict=True)]
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=steps)

    chooser = random.Random(0)
    for _ in tqdm(range(steps), "refining", disable=not progress, leave=False):
        batch = as_batch(chooser.sample(transcripts, min(BATCH_SIZE, len(transcripts))), positions, model.device)
        with torch.no_grad(), hooked(model, interventions, batch):
            wanted = answer_log_probabilities(model, batch)
        with adapted(adapter):
            loss = divergence(wanted, answer_log_probabilities(model, batch))
        optimizer.zero_grad()
        loss.backward(inputs=matrices)  # The model's own weights get no gradient.
        optimizer.step()
        schedule.step()
    return [Factors(outlet, down.detach(), up.detach()) for outlet, down, up in adapter]
