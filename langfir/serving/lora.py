"""Where a LoRA goes in each block, its factors, and a way to try them without touching the weights.

Shapes: r rank, F a map's input width, D width.
"""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from acros_common.hooks import Hook, Inputs, attach
from acros_common.passes import Pass
from langfir.activations.layers import find_blocks, width_of


class Outlet(NamedTuple):
    """A linear map that writes into the residual stream: the last of a block's attention, or of its MLP.

    Attributes:
        name: the module's, in the model.
    """

    layer: int
    name: str
    module: nn.Module

    @property
    def is_transposed(self) -> bool:
        """Whether its module stores the weight as (F,D), as GPT-2's does."""
        return isinstance(self.module, Conv1D)

    @property
    def weight(self) -> Tensor:
        """See `weight_of`."""
        return weight_of(self.module)


@torch.no_grad()
def weight_of(module: nn.Module) -> Tensor:
    """Return a linear map's weight (D,F), in float32 on the CPU, even if it is offloaded or quantised."""
    with align_module_device(module):
        weight: Tensor = module.get_parameter("weight")
        if isinstance(module, Conv1D):
            weight = weight.T
        elif isinstance(module, nn.Linear) and weight.element_size() < 2:  # Each quantiser packs it in its own way.
            identity = torch.eye(module.in_features, device=weight.device)
            weight = (module(identity) - module(torch.zeros_like(identity[:1]))).T
        return weight.detach().float().cpu()


@torch.no_grad()
def find_outlets(model: PreTrainedModel, layers: Sequence[int]) -> list[Outlet]:
    """Return the outlets of `layers`, from what runs in a pass. Routed experts have none, since engines fuse them."""
    blocks = find_blocks(model)
    names = {module: name for name, module in model.named_modules()}
    width = width_of(model)
    last_maps: dict[tuple[int, str], Outlet] = {}

    def note(layer: int, part: str, module: nn.Module, output: Tensor, _: Pass) -> Tensor:
        if output.shape[-1] == width:
            last_maps[layer, part] = Outlet(layer, names[module], module)
        return output

    hooks = []
    for layer in layers:
        for name, module in blocks[layer].named_modules():
            part, *inner = name.split(".")
            # OPT's MLP lies in the block itself. So does Gemma 4's narrow map of its per-layer inputs.
            is_side_path = not inner and getattr(module, "in_features", 0) <= width
            if isinstance(module, nn.Linear | Conv1D) and not is_side_path and "experts" not in (part, *inner):
                hooks.append(Hook(module, functools.partial(note, layer, part, module)))
    with attach(model, hooks):
        model(torch.ones(1, 2, dtype=torch.long, device=model.device), use_cache=False)
    if not last_maps:
        raise ValueError(f"{type(blocks[0]).__name__} has no linear map for a LoRA to change; use another model")
    return list(last_maps.values())


class Factors(NamedTuple):
    """The outlet's weight gains `up @ down`. PEFT calls them B and A."""

    outlet: Outlet
    down: Tensor  # (r,F)
    up: Tensor  # (D,r)

    def change(self, inputs: Tensor) -> Tensor:
        """Return what the outlet's output gains, (...,D), on its `inputs` (...,F)."""
        return inputs.to(self.down) @ self.down.T @ self.up.T

    def merged_weight(self) -> Tensor:
        """Return the outlet's weight with the change in it, (D,F), in float32 on the CPU."""
        return self.outlet.weight + self.up.cpu() @ self.down.cpu()


def adapted(model: PreTrainedModel, adapter: Sequence[Factors]) -> AbstractContextManager[None]:
    """Make the model compute as if `adapter` were merged into it, inside the block."""
    outlet_inputs = []

    def keep(inputs: Inputs, _: Pass) -> Inputs:
        outlet_inputs.append(inputs.args[0])
        return inputs

    def add(factors: Factors, output: Tensor, _: Pass) -> Tensor:
        return output + factors.change(outlet_inputs.pop()).to(output)

    hooks = [Hook(factors.outlet.module, keep, on_inputs=True) for factors in adapter]
    return attach(model, hooks + [Hook(factors.outlet.module, functools.partial(add, factors)) for factors in adapter])
