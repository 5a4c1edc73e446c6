"""Find the last linear map by which each block writes to the residual stream, by watching one pass.

Shapes: B batch, T tokens, F a map's input width, D width.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from langfir.activations.layers import changing_output, find_blocks, width_of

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
    with _recording_calls(blocks) as calls:
        model(ids, use_cache=False)

    outlets = []
    for layer in layers:
        rerun = calls[layer]
        module = _last_map(blocks[layer], rerun, width_of(model))
        gain, is_linear = _path_to_output(blocks[layer], module, rerun)
        outlets.append(Outlet(layer, names[module], module, gain, is_linear))
    return outlets


Rerun = functools.partial[object]


@contextmanager
def _recording_calls(blocks: nn.ModuleList) -> Iterator[list[Rerun]]:
    """Yield a list that gets, for each block as it runs, a function that runs it again alone."""
    calls: list[Rerun] = []

    def record(block: nn.Module, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        calls.append(functools.partial(block, *args, **kwargs))

    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(block.register_forward_pre_hook(record, with_kwargs=True))
        yield calls


def _last_map(block: nn.Module, rerun: Rerun, width: int) -> nn.Module:
    writers = []

    def note(module: nn.Module, args: object, output: Tensor) -> None:
        if output.shape[-1] == width:
            writers.append(module)

    with ExitStack() as hooks:
        for name, module in block.named_modules():
            is_routed = "experts" in name.split(".")  # Only some tokens reach it.
            if isinstance(module, nn.Linear | Conv1D) and not is_routed:
                hooks.enter_context(module.register_forward_hook(note))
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

    with changing_output(block, record):
        rerun()
        with changing_output(module, nudge):
            rerun()

    # The first token is a sink, so large that rounding would hide its nudge.
    arrived = (outputs[1] - outputs[0])[0, 1:]
    sent = nudges[0].float().reshape(outputs[0].shape)[0, 1:]
    gain = (arrived * sent).sum() / sent.square().sum()
    is_linear = (arrived - gain * sent).norm() <= LINEAR_TOLERANCE * arrived.norm()
    return float(gain), bool(is_linear)
