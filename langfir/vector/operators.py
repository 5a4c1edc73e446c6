"""What a vector does to the residual stream. Adding, gating, overwriting and clamping are `Operator`s.

Shapes: B batch, T tokens, D width, n gates.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from langfir.activations.signatures import Signature

Change = Callable[[Tensor], Tensor]  # of a block's output, (B,T,D)
#: A layer's change for each of an answer's first tokens, and then one for all the rest.
Stages = Sequence[Change]

OPERATORS: dict[str, type["Operator"]] = {}


@dataclass(frozen=True, eq=False)
class Operator:
    """A way to use a vector's `direction` (D,), `layer` and `scale`. A subclass registers itself under its `name`.

    Attributes:
        parameters: what else it needs. A vector holds that in the field that has the operator's name.
        signature: of the model that it was made for, if that is known.
        guards_chats: whether by default it steers a chat only where that goes wrong.
    """

    name: ClassVar[str]
    takes_parameters: ClassVar[bool] = False
    guards_chats: ClassVar[bool] = False

    direction: Tensor
    layer: int
    scale: float
    parameters: Any = None
    signature: Signature | None = field(default=None, kw_only=True, repr=False)

    def __init_subclass__(cls) -> None:
        OPERATORS[cls.name] = cls

    def changes(self, strength: float) -> dict[int, Stages]:
        """Return the stages of each layer that it changes."""
        return {self.layer: [functools.partial(self.change, self.scale * self.direction, strength)]}

    def change(self, values: Tensor, strength: float, hidden: Tensor) -> Tensor:
        """Return `hidden` (B,T,D) as it is to be, for an operator that has one change. `values` is the vector, (D,)."""
        raise NotImplementedError

    @property
    def opening_token(self) -> int | None:
        """If not None, the first stage is only for prompts that end in this token. Others start at the second."""
        return None

    def misfit(self, depth: int) -> str | None:
        """Return why it does not fit a model of `depth` layers, if it does not."""
        if self.layer < depth:
            return None
        return f"is for layer={self.layer}, but this model has {depth} layers; use 0-{depth - 1}"

    def summary(self, method: str, residual_norm: float | None) -> str:
        """Return one line about it."""
        share = f" ({self.scale / residual_norm:.2f} of the residual norm)" if residual_norm else ""
        return f"{method} vector at layer {self.layer}, scale {self.scale:.4g}{share}"

    def stored(self) -> dict[str, Any]:
        """Return the fields that a file holds for the `parameters`."""
        return {self.name: self.parameters} if self.takes_parameters else {}

    @classmethod
    def parameters_in(cls, stored: Mapping[str, Any]) -> Any:
        """Return the `parameters` that `stored` gave."""
        return stored[cls.name] if cls.takes_parameters else None


def operator_named(name: str) -> type[Operator]:
    """Return the operator that is registered under `name`."""
    if name not in OPERATORS:
        raise ValueError(f"operator={name!r}; use one of {', '.join(OPERATORS)}")
    return OPERATORS[name]


def stored_operator(stored: Mapping[str, Any]) -> Operator:
    """Return the operator among the fields of a vector's file. Those of version 1 name none, and add."""
    kind = operator_named(stored.get("operator", Add.name))
    parameters = kind.parameters_in(stored)
    return kind(stored["direction"], stored["layer"], stored["scale"], parameters, signature=stored.get("signature"))


class Add(Operator):
    """The LangFIR paper's: h += scale * direction."""

    name = "add"

    def change(self, values: Tensor, strength: float, hidden: Tensor) -> Tensor:
        return hidden.add(values.to(hidden), alpha=strength)


@dataclass(frozen=True, eq=False)
class Gate(Operator):
    """Adds only where a gate fires. The parameters, (n,D+1), are rows of weights and a bias, and any may fire."""

    name = "gate"
    takes_parameters = True

    def __post_init__(self) -> None:
        gate = own_copy(self.parameters)
        columns = len(self.direction) + 1
        if gate.ndim != 2 or gate.shape[1] != columns or not gate.isfinite().all():
            raise ValueError(f"gate has shape {tuple(gate.shape)}; give finite rows of {columns} numbers")
        object.__setattr__(self, "parameters", gate)  # The class is frozen.

    def change(self, values: Tensor, strength: float, hidden: Tensor) -> Tensor:
        gate = self.parameters.to(hidden.device)
        scores = hidden.float() @ gate[:, :-1].T + gate[:, -1]
        return hidden.add(values.to(hidden) * (scores > 0).any(-1, keepdim=True), alpha=strength)


class Overwrite(Operator):
    """Puts the vector's non-zero values in place of the residual's."""

    name = "overwrite"

    def change(self, values: Tensor, strength: float, hidden: Tensor) -> Tensor:
        return torch.where(self.direction.to(hidden.device) != 0, hidden.lerp(values.to(hidden), strength), hidden)


def own_copy(values: Tensor) -> Tensor:
    """Return `values` in float32 on the CPU, sharing no memory with them."""
    return torch.as_tensor(values).detach().to("cpu", torch.float32, copy=True).contiguous()
