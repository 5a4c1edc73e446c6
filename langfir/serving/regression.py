"""Fit an adapter in closed form, a layer at a time, in one pass. This method is ours.

An MLP's hidden activations x already tell what a hook would add to the block's output, so a regression of the one on
the other is a change to the MLP's last weight. The batch runs twice over, once under the hooks and once under the
adapter so far. Each layer is fitted to the gap between the two, and so makes up for what earlier layers missed.

Shapes: B batch, T tokens, N positions, F a map's input width, D width, r rank.
"""

import functools
from collections.abc import Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import PreTrainedModel

from langfir.activations.layers import changing_output, find_blocks
from langfir.serving.factors import Factors
from langfir.serving.outlets import Outlet
from langfir.serving.transcripts import Batch
from langfir.vector.hooks import Intervention

RIDGE = 0.1  # of the mean eigenvalue of x's second moment
PROMPT_WEIGHT = 0.3  # beside 1 for a position that writes the answer
FIRST_TOKENS = 2
FIRST_TOKEN_WEIGHT = 3.0  # They decide the language, and an answer has only two.


@torch.no_grad()
def regress(
    model: PreTrainedModel,
    outlets: Sequence[Outlet],
    interventions: Sequence[Intervention],
    batch: Batch,
    rank: int,
    progress: bool,
) -> list[Factors]:
    """Return factors for each of `outlets`, under which the model's states on `batch` follow the `interventions`."""
    blocks = find_blocks(model)
    by_layer = {each.layer: each for each in interventions}
    weights = _position_weights(batch)
    outlet_inputs: list[Tensor] = []
    adapter = []

    def keep_input(module: nn.Module, args: tuple[Tensor, ...]) -> None:
        outlet_inputs.append(args[0])

    def fit(outlet: Outlet, hidden: Tensor) -> Tensor:
        wanted, reached = hidden.chunk(2)
        if outlet.layer in by_layer:
            wanted = batch.steered(by_layer[outlet.layer], wanted)
        _, inputs = outlet_inputs.pop().reshape(*hidden.shape[:2], -1).chunk(2)
        is_real = batch.is_real.to(hidden.device)
        gaps = (wanted.float() - reached.float())[is_real] / outlet.gain
        factors = Factors(outlet, *low_rank_ridge(inputs[is_real].float(), gaps, weights.to(hidden.device), rank))
        adapter.append(factors)
        bar.update()
        return torch.cat([wanted, reached + (outlet.gain * factors.change(inputs)).to(hidden.dtype)])

    with ExitStack() as hooks, tqdm(total=len(outlets), desc="fitting", disable=not progress, leave=False) as bar:
        for outlet in outlets:
            hooks.enter_context(outlet.module.register_forward_pre_hook(keep_input))
            hooks.enter_context(changing_output(blocks[outlet.layer], functools.partial(fit, outlet)))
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
