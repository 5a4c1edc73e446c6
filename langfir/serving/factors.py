"""A low-rank change to one linear map, and a way to try such changes without touching the weights.

Shapes: r rank, F a map's input width, D width.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from torch import Tensor, nn

from langfir.serving.outlets import Outlet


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


@contextmanager
def adapted(adapter: Sequence[Factors]) -> Iterator[None]:
    """Make the model compute as if `adapter` were merged into it, inside the block and in this thread."""
    thread = threading.get_ident()
    by_module = {factors.outlet.module: factors for factors in adapter}

    def add(module: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if threading.get_ident() != thread:
            return output
        return output + by_module[module].change(args[0]).to(output.dtype)

    with ExitStack() as hooks:
        for module in by_module:
            hooks.enter_context(module.register_forward_hook(add))
        yield
