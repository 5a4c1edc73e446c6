"""From a vector and some prompts to an adapter: in closed form, and if need be by gradient. The method is ours.

An MLP's hidden activations x already tell what a hook would add to the block's output, so a regression of the one on
the other is a change to the MLP's last weight. The batch runs twice over, once under the hooks and once under the
adapter so far. Each layer is fitted to the gap between the two, and so makes up for what earlier layers missed.

Shapes: B batch, T tokens, N positions, F a map's input width, D width, r rank.
"""

import functools
import itertools
import random
import warnings
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data.files import StrPath
from acros_common.hooks import Hook, Inputs, attach
from acros_common.json_types import JsonObject
from acros_common.models.tokenizing import tokens_by_part
from acros_common.passes import Pass
from acros_common.samples import sample_path
from langfir.activations.layers import find_blocks
from langfir.activations.residuals import evaluating
from langfir.checking.chat_files import read_prompts
from langfir.serving.lora import Factors, Outlet, adapted, find_outlets
from langfir.serving.transcripts import (
    Batch,
    Fidelity,
    Transcript,
    answer_log_probabilities,
    as_batch,
    divergence,
    encode_prompts,
    hooked,
    measure,
    write_transcripts,
)
from langfir.vector import SteeringVector
from langfir.vector.steering import Steering, check_fits

Prompts = StrPath | Iterable[object] | None

RANK = 16  # vLLM's default limit
GRADIENT_STEPS = 100
PROMPT_COUNT = 64
HOLD_OUT_EVERY = 8
PROMPT_TOKENS = 48  # of a prompt's own. All the prompts are one batch, so one long one would pad the rest.


class FittedAdapter(NamedTuple):
    """The factors of each layer, how closely they follow the hooks, and the `positions` that those hooks steered."""

    factors: list[Factors]
    fidelity: Fidelity
    positions: str


def choose_prompts(prompts: Prompts = None) -> list[str]:
    """Return the prompts to fit on, shuffled: the user's first ones, and embedded ones where those are too few."""
    own = [] if prompts is None else list(itertools.islice(read_prompts(prompts), PROMPT_COUNT))
    embedded = read_prompts(sample_path("export_prompts.txt"))
    chosen = list(dict.fromkeys([*own, *embedded]))[:PROMPT_COUNT]
    random.Random(0).shuffle(chosen)
    return chosen


def fit_adapter(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: SteeringVector,
    prompts: Prompts,
    rank: int,
    strength: float,
    template_kwargs: JsonObject,
    progress: bool,
) -> FittedAdapter:
    """Return an adapter that steers `model` as `vector` does. Warn if it follows the vector poorly."""
    sequences = encode_prompts(
        tokenizer, [_shortened(tokenizer, prompt) for prompt in choose_prompts(prompts)], template_kwargs
    )
    # Weights can see a template's turns, but not where a plain prompt ends.
    positions = "last" if tokenizer.chat_template else "all"
    check_fits(vector.operation, model, vector.language, vector.base_model)
    steering = Steering(vector.operation, strength, positions)
    to_hold_out = len(sequences) // HOLD_OUT_EVERY

    with evaluating(model):
        layers = range(vector.layer, len(find_blocks(model)))
        outlets = find_outlets(model, layers, max(sequences, key=len))
        fit_on, held_out = write_transcripts(model, tokenizer, vector, sequences, to_hold_out, positions, strength)
        factors = regress(model, outlets, steering, as_batch(fit_on, model.device), rank, progress)
        if not all(outlet.is_linear for outlet in outlets):
            factors = descend(model, factors, steering, fit_on, GRADIENT_STEPS, progress)
        fidelity = measure(model, factors, steering, as_batch(held_out, model.device))

    if fidelity.is_poor:
        warnings.warn(f"a poor fit: {fidelity}; try a higher rank, or prompts like your users'", stacklevel=3)
    return FittedAdapter(factors, fidelity, positions)


def _shortened(tokenizer: PreTrainedTokenizerBase, prompt: str) -> str:
    ids = list(itertools.islice(tokens_by_part(tokenizer, prompt), PROMPT_TOKENS + 1))
    return prompt if len(ids) <= PROMPT_TOKENS else tokenizer.decode(ids[:PROMPT_TOKENS])


RIDGE = 0.1  # of the mean eigenvalue of x's second moment
PROMPT_WEIGHT = 0.3  # beside 1 for a position that writes the answer
FIRST_TOKENS = 2
FIRST_TOKEN_WEIGHT = 3.0  # They decide the language, and an answer has only two.


@torch.no_grad()
def regress(
    model: PreTrainedModel,
    outlets: Sequence[Outlet],
    steering: Steering,
    batch: Batch,
    rank: int,
    progress: bool,
) -> list[Factors]:
    """Return factors for each of `outlets`, under which the model's states on `batch` follow the `steering`."""
    blocks = find_blocks(model)
    weights = _position_weights(batch)
    outlet_inputs: list[Tensor] = []
    adapter = []

    def keep_input(inputs: Inputs, _: Pass) -> Inputs:
        outlet_inputs.append(inputs.args[0])
        return inputs

    def fit(outlet: Outlet, hidden: Tensor, _pass: Pass) -> Tensor:
        wanted, reached = hidden.chunk(2)
        if outlet.layer in steering.changes:
            wanted = batch.steered(steering, outlet.layer, wanted)
        _, inputs = outlet_inputs.pop().reshape(*hidden.shape[:2], -1).chunk(2)
        is_real = batch.is_real.to(hidden.device)
        gaps = (wanted.float() - reached.float())[is_real] / outlet.gain
        factors = Factors(outlet, *low_rank_ridge(inputs[is_real].float(), gaps, weights.to(hidden.device), rank))
        adapter.append(factors)
        bar.update()
        return torch.cat([wanted, reached + (outlet.gain * factors.change(inputs)).to(hidden.dtype)])

    hooks = [Hook(outlet.module, keep_input, on_inputs=True) for outlet in outlets]
    hooks += [Hook(blocks[outlet.layer], functools.partial(fit, outlet)) for outlet in outlets]
    with attach(model, hooks), tqdm(total=len(outlets), desc="fitting", disable=not progress, leave=False) as bar:
        twice = {name: torch.cat([values, values]) for name, values in batch.inputs.items()}
        model(**twice, use_cache=False, logits_to_keep=1)
    return adapter


def low_rank_ridge(inputs: Tensor, targets: Tensor, weights: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return `down` (r,F) and `up` (D,r) that best map `inputs` (N,F) to `targets` (N,D), with rows' `weights` (N,)."""
    norms = inputs.norm(dim=-1)
    outlier_weights = (norms.median() / norms).clamp(max=1)  # Or a few attention sinks would decide the fit.
    row_scales = (weights.sqrt() * outlier_weights)[:, None]
    inputs = row_scales * inputs
    moment = inputs.T @ inputs
    moment.diagonal().add_(RIDGE * moment.diagonal().mean())

    # With whitened inputs, the best map of a given rank is the best map's truncated singular value decomposition.
    lower = torch.linalg.cholesky(moment)
    whitened = torch.linalg.solve_triangular(lower, inputs.T @ (row_scales * targets), upper=False)  # (F,D)
    up = torch.linalg.eigh(whitened.T @ whitened).eigenvectors[:, -rank:]
    down = torch.linalg.solve_triangular(lower.T, whitened @ up, upper=True).T
    return down.contiguous(), up.contiguous()


def _position_weights(batch: Batch) -> Tensor:
    steps = batch.steps[batch.is_real]
    weights = torch.where(steps < FIRST_TOKENS, FIRST_TOKEN_WEIGHT, 1.0)
    return weights.masked_fill(steps < 0, PROMPT_WEIGHT)


BATCH_SIZE = 8
LEARNING_RATE = 0.05  # of each factor's root mean square, since the models' scales differ by orders of magnitude


@torch.enable_grad()
def descend(
    model: PreTrainedModel,
    start: Sequence[Factors],
    steering: Steering,
    transcripts: Sequence[Transcript],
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
        batch = as_batch(chooser.sample(transcripts, min(BATCH_SIZE, len(transcripts))), model.device)
        with torch.no_grad(), hooked(model, steering, batch):
            wanted = answer_log_probabilities(model, batch)
        with adapted(model, adapter):
            loss = divergence(wanted, answer_log_probabilities(model, batch))
        optimizer.zero_grad()
        loss.backward(inputs=matrices)  # The model's own weights get no gradient.
        optimizer.step()
        schedule.step()
    return [Factors(outlet, down.detach(), up.detach()) for outlet, down, up in adapter]
