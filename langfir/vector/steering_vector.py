"""A steering vector: what it adds, where, and how it came to be.

Shapes: B batch, T tokens, D width.
"""

import functools
import math
import numbers
import os
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from hub_acros import Repository
from langfir.activations.identity import name_of
from langfir.activations.layers import find_block, find_blocks, width_of
from langfir.vector import file_format, storage
from langfir.vector.clamp import Clamp
from langfir.vector.code_spans import code_finder
from langfir.vector.hooks import Intervention, intervene

OPERATORS = ("add", "gate", "overwrite", "clamp")
CLAMP_PREFIX = "clamp."  # of its fields' names in a file


@dataclass(frozen=True)
class Feature:
    """An SAE feature that the language uses and random tokens do not.

    Attributes:
        frequency, random_frequency: the shares of the sentences, and of the random sequences, in which it is active.
        mean_activation: over the sentences; its weight in the direction.
        promotes: the tokens whose logits it raises most.
    """

    index: int
    frequency: float
    random_frequency: float
    mean_activation: float
    promotes: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "promotes", tuple(self.promotes))

    def __str__(self) -> str:
        return (
            f"feature {self.index}: active in {self.frequency:.0%} of sentences and "
            f"{self.random_frequency:.0%} of random ones, promotes {_quoted(self.promotes)}"
        )


@dataclass(frozen=True, eq=False)
class SteeringVector:
    """Adds `scale * unit(direction)` to the output of block `layer`. Change one with `dataclasses.replace`.

    With `operator="clamp"` it holds the language in place instead, from `layer` on. Its `scale` is then its strength,
    and its `direction` only describes it: the language's mean difference from the others, at the last layer.

    Attributes:
        method: what made it: "custom", or one of `langfir.methods.METHODS`.
        residual_norm: the median norm of the language's residuals at that layer; see `relative_scale`.
        promotes: the tokens whose logits the direction raises most.
        settings: discovery's settings, and the candidates that calibration tried.
        operator: "add"; "gate", which adds only where `gate` fires; "overwrite", which puts the vector's non-zero
            values in place of the residual's; or "clamp".
        gate: (n,D+1), rows of weights and a bias. It fires on a residual if any row gives more than 0.
        license: the base model's.
        clamp: the matrices of a clamp.

    Example:
        >>> german = SteeringVector.from_pretrained("you/vectors", language="de")
        >>> with german.apply(model):
        ...     model.generate(**inputs)
    """

    direction: Tensor = field(repr=False)
    layer: int
    scale: float
    language: str
    method: str = "custom"
    base_model: str | None = None
    revision: str | None = None
    model_type: str | None = None
    residual_norm: float | None = None
    sae: str | None = None
    features: Sequence[Feature] = ()
    promotes: Sequence[str] = ()
    settings: JsonObject = field(default_factory=dict, repr=False)
    operator: str = "add"
    gate: Tensor | None = field(default=None, repr=False)
    license: str | None = None
    clamp: Clamp | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        direction = _unit(self.direction)
        if not isinstance(self.layer, numbers.Integral) or self.layer < 0:
            raise ValueError(f"layer={self.layer!r}; use a block's number, from 0")
        if not math.isfinite(self.scale):
            raise ValueError(f"scale={self.scale}; use a finite number")
        if self.operator not in OPERATORS or (self.operator == "gate") != (self.gate is not None):
            raise ValueError(
                f"operator={self.operator!r}; use one of {', '.join(OPERATORS)}, and a gate only with gate"
            )
        if (self.operator == "clamp") != (self.clamp is not None):
            raise ValueError(f"operator={self.operator!r}; give a clamp with the operator clamp, and only with it")
        if self.clamp is not None and self.clamp.width != len(direction):
            raise ValueError(f"the clamp has width {self.clamp.width}, and the direction {len(direction)}")
        normalised = {
            "direction": direction,
            "gate": None if self.gate is None else _checked_gate(self.gate, len(direction)),
            "language": language_code(self.language),
            "layer": int(self.layer),
            "scale": float(self.scale),
            "promotes": tuple(self.promotes),
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)  # The class is frozen.

    @property
    def width(self) -> int:
        """The width of the residual stream that it fits."""
        return len(self.direction)

    @property
    def relative_scale(self) -> float | None:
        """The scale as a share of the residual norm, which compares across layers and models."""
        return self.scale / self.residual_norm if self.residual_norm else None

    def __str__(self) -> str:
        lines = [f"{self.language}: {self._summary()}"]
        if self.promotes:
            lines.append(f"  promotes {_quoted(self.promotes)}")
        lines += [f"  {feature}" for feature in self.features]
        return "\n".join(lines)

    def _summary(self) -> str:
        if self.clamp is not None:
            layers = f"layers {self.layer}-{self.layer + self.clamp.layers - 1}"
            return f"clamp at {layers}, strength {self.scale:.4g}, against {', '.join(self.clamp.other_languages)}"
        share = "" if self.relative_scale is None else f" ({self.relative_scale:.2f} of the residual norm)"
        return f"{self.method} vector at layer {self.layer}, scale {self.scale:.4g}{share}"

    def apply(
        self,
        model: PreTrainedModel,
        positions: str = "last",
        *,
        strength: float = 1.0,
        keep_code: bool = False,
        tokenizer: PreTrainedTokenizerBase | None = None,
    ) -> AbstractContextManager[None]:
        """Steer `model`, in every thread, inside a `with` block.

        Args:
            positions: each generation step's "last" position, or "all", which steers the prompt too.
            strength: 0 does nothing and 1 is the vector as it was made. Above 1, a clamp aims past its language.
            keep_code: leave alone the code and the JSON keys that the model writes. It needs the `tokenizer`.
        """
        interventions = self.interventions(model, strength=strength)
        return intervene(model, interventions, positions, all_threads=True, code=code_finder(keep_code, tokenizer))

    def interventions(
        self, model: PreTrainedModel, rows: Sequence[bool] | None = None, strength: float = 1.0
    ) -> list[Intervention]:
        """Return the change to each layer of `model`, for the prompts in `rows` or for all, once it is known to fit."""
        if not math.isfinite(strength):
            raise ValueError(f"strength={strength}; use a finite number, such as 1.2")
        self._check_fits(model)
        if self.clamp is not None:
            return self.clamp.interventions(self.layer, self.scale * strength, rows)
        return [Intervention(self.layer, functools.partial(self._steer, self.scale * self.direction, strength), rows)]

    def intervention(self, model: PreTrainedModel, rows: Sequence[bool] | None = None) -> Intervention:
        """Return the one change of a vector that is no clamp. See `interventions`."""
        if self.clamp is not None:
            raise ValueError("a clamp changes many layers; call interventions")
        (intervention,) = self.interventions(model, rows)
        return intervention

    def _check_fits(self, model: PreTrainedModel) -> None:
        depth = len(find_blocks(model))
        remedy = f"use it with {self.base_model or 'its own model'}, or discover a new one"
        if self.clamp is not None and self.layer + self.clamp.layers != depth:
            raise ValueError(
                f"the {self.language} clamp is for a model of {self.layer + self.clamp.layers} layers, "
                f"but this one has {depth}; {remedy}"
            )
        find_block(model, self.layer)
        if self.width != width_of(model):
            raise ValueError(
                f"the {self.language} vector has width {self.width}, but this model's residual stream has "
                f"{width_of(model)}; {remedy}"
            )
        if not self.was_made_for(model):
            message = f"the {self.language} vector was made for {self.base_model}, not {name_of(model)}"
            warnings.warn(message, stacklevel=4)

    def was_made_for(self, model: PreTrainedModel) -> bool:
        """Return whether `model` has the name of the vector's base model, whoever owns it, or either has no name."""
        name = name_of(model)
        return not name or not self.base_model or _without_owner(name) == _without_owner(self.base_model)

    def _steer(self, values: Tensor, strength: float, hidden: Tensor) -> Tensor:
        values = values.to(hidden)
        if self.operator == "overwrite":
            return torch.where(self.direction.to(hidden.device) != 0, hidden.lerp(values, strength), hidden)
        if self.gate is not None:
            gate = self.gate.to(hidden.device)
            scores = hidden.float() @ gate[:, :-1].T + gate[:, -1]
            values = values * (scores > 0).any(-1, keepdim=True)
        return hidden.add(values, alpha=strength)

    def save_pretrained(self, folder: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write `<language>.safetensors`, and a card for all the folder's languages. Return the file.

        It replaces an earlier vector of this language and model, and with `overwrite`, one for any model.
        """
        return storage.save(Path(folder).expanduser(), self._stored_fields(), overwrite)

    def push_to_hub(
        self, repo_id: str, private: bool | None = None, token: str | None = None, overwrite: bool = False
    ) -> str:
        """Add this language to a Hub repository, as `save_pretrained` adds it to a folder. Return the commit's URL."""
        return storage.push(Repository(repo_id, private, token), self._stored_fields(), overwrite)

    @classmethod
    def from_pretrained(
        cls, source: str | os.PathLike[str], language: str | None = None, **hub_options: Any
    ) -> "SteeringVector":
        """Load one language from a Hub repository, a folder or a file. `language` may be left out if there is one."""
        path = storage.find_file(os.fspath(source), language, **hub_options)
        stored = file_format.read(path)
        try:
            stored["features"] = tuple(Feature(**feature) for feature in stored["features"])
            stored["clamp"] = _stored_clamp(stored) if stored.get("operator") == "clamp" else None
            vector = cls(**{item.name: stored[item.name] for item in fields(cls) if item.name in stored})
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is a damaged steering vector ({error}); get a fresh copy") from error
        if language is not None and vector.language != language_code(language):
            raise ValueError(f"{path} holds a vector for {vector.language}, not {language}; ask for that language")
        return vector

    def _stored_fields(self) -> JsonObject:
        stored = {**asdict(self), "width": self.width}
        stored.update({CLAMP_PREFIX + name: value for name, value in (stored.pop("clamp") or {}).items()})
        if self.operator == "add":
            del stored["operator"]
        return stored


def _stored_clamp(stored: JsonObject) -> Clamp:
    return Clamp(**{key.removeprefix(CLAMP_PREFIX): stored[key] for key in stored if key.startswith(CLAMP_PREFIX)})


def _own_copy(values: Tensor) -> Tensor:
    return torch.as_tensor(values).detach().to("cpu", torch.float32, copy=True).contiguous()


def _unit(direction: Tensor) -> Tensor:
    direction = _own_copy(direction)
    norm = direction.norm().item()
    if direction.ndim != 1 or not 0 < norm < math.inf:
        raise ValueError(
            f"direction has shape {tuple(direction.shape)} and norm {norm}; give one finite, non-zero vector"
        )
    # A unit vector is left alone, so that saving and loading change no bit.
    return direction if abs(norm - 1) < 1e-5 else direction / norm


def _checked_gate(gate: Tensor, width: int) -> Tensor:
    gate = _own_copy(gate)
    if gate.ndim != 2 or gate.shape[1] != width + 1 or not gate.isfinite().all():
        raise ValueError(f"gate has shape {tuple(gate.shape)}; give finite rows of {width + 1} numbers")
    return gate


def _without_owner(model_name: str) -> str:
    return model_name.rpartition("/")[2].lower()


def _quoted(tokens: Sequence[str]) -> str:
    return " ".join(map(repr, tokens))
