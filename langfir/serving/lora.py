"""Where a LoRA goes in each block, its factors, and a way to try them without touching the weights.

Shapes: B batch, T tokens, r rank, F a map's input width, D width.
"""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from acros_common.hooks import Hook, Inputs, attach, changing_outputs
from acros_common.passes import Pass
from langfir.activations.layers import find_blocks, width_of

Rerun = functools.partial[object]  # Runs one block again, alone.
LINEAR_TOLERANCE = 0.1  # Rounding in bfloat16 stays below it. A norm after the map does not.


class Outlet(NamedTuple):
    """A block's last linear map into the residual stream. In most families it ends the MLP.

    Attributes:
        name: the module's, in the model.
        gain: how much of a change to its output reaches the block's output, as Granite's `residual_multiplier`.
        is_linear: whether that is all that happens on the way. In Gemma a norm follows, so `gain` is only near.
    """

    layer: int
    name: str
    module: nn.Module
    gain: float
    is_linear: bool

    @property
    def is_transposed(self) -> bool:
        """Whether its weight is (F,D), as GPT-2's, and not (D,F)."""
        return isinstance(self.module, Conv1D)


@torch.no_grad()
def find_outlets(model: PreTrainedModel, layers: Sequence[int], token_ids: Sequence[int]) -> list[Outlet]:
    """Return the outlet of each of `layers`, from the model's pass over `token_ids`."""
    blocks = find_blocks(model)
    names = {module: name for name, module in model.named_modules()}
    ids = torch.tensor([token_ids], device=model.device)
    calls: list[Rerun] = []

    def record(block: nn.Module, inputs: Inputs, _: Pass) -> Inputs:
        calls.append(functools.partial(block, *inputs.args, **inputs.kwargs))
        return inputs

    with attach(model, [Hook(block, functools.partial(record, block), on_inputs=True) for block in blocks]):
        model(ids, use_cache=False)

    outlets = []
    for layer in layers:
        rerun = calls[layer]
        module = _last_map(blocks[layer], rerun, width_of(model))
        gain, is_linear = _path_to_output(blocks[layer], module, rerun)
        outlets.append(Outlet(layer, names[module], module, gain, is_linear))
    return outlets


def _last_map(block: nn.Module, rerun: Rerun, width: int) -> nn.Module:
    writers = []

    def note(module: nn.Module, output: Tensor) -> Tensor:
        if output.shape[-1] == width:
            writers.append(module)
        return output

    unrouted = [module for name, module in block.named_modules() if "experts" not in name.split(".")]
    maps = [module for module in unrouted if isinstance(module, nn.Linear | Conv1D)]
    with changing_outputs(block, {module: functools.partial(note, module) for module in maps}):
        rerun()
    if not writers:
        raise ValueError(f"{type(block).__name__} has no linear map into the residual stream for a LoRA to change")
    return writers[-1]


def _path_to_output(block: nn.Module, module: nn.Module, rerun: Rerun) -> tuple[float, bool]:
    """Nudge the map's output, and return the share of the nudge in the block's output, and whether that is all."""
    nudges = []
    outputs = []

    def nudge(output: Tensor) -> Tensor:
        noise = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
        nudges.append(noise * output.float().norm(dim=-1).median() / output.shape[-1] ** 0.5)
        return output + nudges[-1]

    def record(hidden: Tensor) -> Tensor:
        outputs.append(hidden.float())
        return hidden

    with changing_outputs(block, {block: record}):
        rerun()
        with changing_outputs(block, {module: nudge}):
            rerun()

    # The first token is a sink, so large that rounding would hide its nudge.
    arrived = (outputs[1] - outputs[0])[0, 1:]
    sent = nudges[0].float().reshape(outputs[0].shape)[0, 1:]
    gain = (arrived * sent).sum() / sent.square().sum()
    is_linear = (arrived - gain * sent).norm() <= LINEAR_TOLERANCE * arrived.norm()
    return float(gain), bool(is_linear)


class Factors(NamedTuple):
    """The outlet's weight gains `up @ down`. PEFT calls them B and A."""

    outlet: Outlet
    down: Tensor  # (r,F)
    up: Tensor  # (D,r)

    def change(self, inputs: Tensor) -> Tensor:
        """Return what the outlet's output gains, (...,D), on its `inputs` (...,F)."""
        return inputs.float() @ self.down.T @ self.up.T

    def merged_weight(self) -> Tensor:
        """Return the outlet's weight with the change in it."""
        weight = self.outlet.module.get_parameter("weight").detach()
        change = self.up @ self.down
        return (weight.float() + (change.T if self.outlet.is_transposed else change)).to(weight.dtype)


def adapted(model: PreTrainedModel, adapter: Sequence[Factors]) -> AbstractContextManager[None]:
    """Make the model compute as if `adapter` were merged into it, inside the block."""
    outlet_inputs = []

    def keep(inputs: Inputs, _: Pass) -> Inputs:
        outlet_inputs.append(inputs.args[0])
        return inputs

    def add(factors: Factors, output: Tensor, _: Pass) -> Tensor:
        return output + factors.change(outlet_inputs.pop()).to(output.dtype)

    hooks = [Hook(factors.outlet.module, keep, on_inputs=True) for factors in adapter]
    return attach(model, hooks + [Hook(factors.outlet.module, functools.partial(add, factors)) for factors in adapter])
