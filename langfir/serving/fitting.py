"""Train a LoRA on a teacher's lessons, by the KL divergence of each next token. The method is ours.

Shapes: T answer tokens, K likeliest tokens, V vocabulary, F a map's input width, D width, r rank.
"""

import itertools
import random
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, get_linear_schedule_with_warmup

from acros_common.models.batching import pad, similar_lengths
from langfir.serving.lora import Factors, Outlet, adapted
from langfir.serving.teaching import Lesson

LESSONS_A_STEP = 4
POOL = 64  # lessons, which are sorted by length to spare padding
WARM_UP = 0.1  # of the steps
# Adam moves each weight by about its rate, and models' scales differ by orders of magnitude. So these are relative.
UP_RATE = 2e-3  # of the length of a row of the outlet's weight
DOWN_RATE = 0.03  # of the first weights' deviation
OPENING_TOKENS = 4
OPENING_WEIGHT = 3.0  # They decide the language.
FIRMNESS = 0.8  # The share of their probability that moves to the likeliest token, in another language than English.


@torch.enable_grad()
def fit_adapter(
    model: PreTrainedModel, outlets: Sequence[Outlet], lessons: Sequence[Lesson], rank: int, count: int, progress: bool
) -> list[Factors]:
    """Return factors for `outlets`, trained on `count` lessons. If there are fewer, some come again."""
    generator = torch.Generator().manual_seed(0)
    adapter, groups = [], []
    for outlet in outlets:
        weight = outlet.weight
        width, inputs = weight.shape
        down = (torch.randn(rank, inputs, generator=generator) / inputs**0.5).to(model.device).requires_grad_()
        up = torch.zeros(width, rank, device=model.device, requires_grad=True)
        adapter.append(Factors(outlet, down, up))
        groups.append({"params": [down], "lr": DOWN_RATE / inputs**0.5})
        groups.append({"params": [up], "lr": UP_RATE * weight.norm().item() / width**0.5})
    matrices = [matrix for factors in adapter for matrix in (factors.down, factors.up)]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.95))
    batches = list(_batches(lessons, count))
    schedule = get_linear_schedule_with_warmup(optimizer, int(WARM_UP * len(batches)), len(batches))

    with adapted(model, adapter):
        for batch in tqdm(batches, "training", unit="step", disable=not progress, leave=False):
            for indices in similar_lengths([lesson.ids for lesson in batch]):  # Long chats go one at a time.
                part = [batch[index] for index in indices]
                torch.stack(list(map(_loss, part, log_probabilities(model, part)))).sum().backward(inputs=matrices)
            torch.nn.utils.clip_grad_norm_(matrices, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    return [Factors(outlet, down.detach(), up.detach()) for outlet, down, up in adapter]


def _batches(lessons: Sequence[Lesson], count: int) -> Iterator[Sequence[Lesson]]:
    """Yield `count` lessons in a random order, in batches of about one length."""
    chooser = random.Random(0)
    order = itertools.islice(itertools.cycle(chooser.sample(lessons, len(lessons))), count)
    while pool := sorted(itertools.islice(order, POOL), key=lambda lesson: len(lesson.prompt)):
        batches = [pool[start : start + LESSONS_A_STEP] for start in range(0, len(pool), LESSONS_A_STEP)]
        yield from chooser.sample(batches, len(batches))


def log_probabilities(model: PreTrainedModel, lessons: Sequence[Lesson]) -> list[Tensor]:
    """Return the model's distribution for each token of each lesson's answer: (T,V) each."""
    inputs = pad([lesson.ids for lesson in lessons], model.device)
    first = min(len(lesson.prompt) for lesson in lessons) - 1
    kept = inputs["input_ids"].shape[1] - first
    logits = model(**inputs, use_cache=False, logits_to_keep=kept).logits[:, -kept:]
    return [
        row[len(lesson.prompt) - 1 - first : len(lesson.ids) - first].float().log_softmax(-1)
        for row, lesson in zip(logits, lessons, strict=True)
    ]


def divergences(tokens: Tensor, wanted: Tensor, reached: Tensor) -> Tensor:
    """Return KL(wanted || reached), (T,). `wanted` (T,K) is of `tokens`, and all others count as one more token."""
    listed = reached.gather(-1, tokens.to(reached.device))
    others = reached.scatter(-1, tokens.to(reached.device), -1e4).logsumexp(-1, keepdim=True)
    wanted = torch.cat([wanted, (1 - wanted.sum(-1, keepdim=True)).clamp(min=0)], -1).to(reached.device)
    return torch.nn.functional.kl_div(torch.cat([listed, others], -1), wanted, reduction="none").sum(-1)


def _loss(lesson: Lesson, reached: Tensor) -> Tensor:
    wanted = lesson.probabilities.clone()
    if lesson.answer.language not in (None, "en"):
        # English may be a close second here. The guard would turn it back, and an adapter gets no second try.
        wanted[:OPENING_TOKENS] *= 1 - FIRMNESS
        wanted[:OPENING_TOKENS, 0] += FIRMNESS
    losses = divergences(lesson.tokens, wanted, reached)
    return OPENING_WEIGHT * losses[:OPENING_TOKENS].sum() + losses[OPENING_TOKENS:].sum()
