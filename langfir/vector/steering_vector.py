"""A steering vector: what it adds, where, and how it came to be.

Shapes: D width, n gates.
"""

import functools
import math
import numbers
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from hub_acros import Repository
from langfir.activations.signatures import Signature
from langfir.vector import file_format, storage
from langfir.vector.operators import OPERATORS, Operator, operator_named, own_copy, stored_operator
from langfir.vector.steering import Steering, SteeringOptions, applied, check_fits

if TYPE_CHECKING:
    from langfir.clamp import Clamp
    from langfir.guard.rewriting import Guarding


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
        signature: a few of the base model's weights, by which another model is refused.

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
    clamp: "Clamp | None" = field(default=None, repr=False)
    signature: Signature | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        direction = _unit(self.direction)
        if not isinstance(self.layer, numbers.Integral) or self.layer < 0:
            raise ValueError(f"layer={self.layer!r}; use a block's number, from 0")
        if not math.isfinite(self.scale):
            raise ValueError(f"scale={self.scale}; use a finite number")
        for name, kind in OPERATORS.items():
            if kind.takes_parameters and (self.operator == name) != (getattr(self, name) is not None):
                raise ValueError(
                    f"operator={self.operator!r}; give a {name} with the operator {name}, and only with it"
                )
        normalised = {
            "direction": direction,
            "language": language_code(self.language),
            "layer": int(self.layer),
            "scale": float(self.scale),
            "promotes": tuple(self.promotes),
        }
        for name, value in normalised.items():
            object.__setattr__(self, name, value)  # The class is frozen.
        if self.operation.takes_parameters:  # The operator has checked them, and may have copied them.
            object.__setattr__(self, self.operator, self.operation.parameters)

    @functools.cached_property
    def operation(self) -> Operator:
        """The operator, with all that it needs of the vector."""
        kind, parameters = operator_named(self.operator), getattr(self, self.operator, None)
        return kind(self.direction, self.layer, self.scale, parameters, signature=self.signature)

    @property
    def width(self) -> int:
        """The width of the residual stream that it fits."""
        return len(self.direction)

    @property
    def relative_scale(self) -> float | None:
        """The scale as a share of the residual norm, which compares across layers and models."""
        return self.scale / self.residual_norm if self.residual_norm else None

    def __str__(self) -> str:
        lines = [f"{self.language}: {self.operation.summary(self.method, self.residual_norm)}"]
        if self.promotes:
            lines.append(f"  promotes {_quoted(self.promotes)}")
        lines += [f"  {feature}" for feature in self.features]
        return "\n".join(lines)

    def apply(
        self,
        model: PreTrainedModel,
        positions: str = "last",
        *,
        strength: float = 1.0,
        keep_code: bool = False,
        guard: bool | None = None,
        steer_thinking: bool = False,
        tokenizer: PreTrainedTokenizerBase | None = None,
    ) -> AbstractContextManager[None]:
        """Steer `model` inside a `with` block, also in the threads that it starts.

        Args:
            positions: each generation step's "last" position, or "all", which steers the prompt too.
            strength: 0 does nothing and 1 is the vector as it was made. Above 1, a clamp aims past its language.
            keep_code: when every token is steered, leave alone the code and the JSON keys. The guard always does.
            guard: let the model write, and steer only where it leaves the language. With False, every token is steered.
                By default a clamp guards a model that has a chat template.
            steer_thinking: make a thinking model think in the language too. By default only its answer is guarded.
            tokenizer: for the guard and `keep_code`. The guard finds the model's own, unless that was built in memory.
        """
        options = SteeringOptions(strength, positions, keep_code, guard, steer_thinking, tokenizer)
        return applied(model, self.edit(model, options))

    def edit(self, model: PreTrainedModel, options: SteeringOptions) -> "Steering | Guarding":
        """Return what `apply` puts on `model`, once the vector is known to fit it."""
        check_fits(self.operation, model, self.language, self.base_model)
        return options.edit(self.operation, self.language, model)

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
            operation = stored_operator(stored)
            stored[operation.name] = operation.parameters
            vector = cls(**{item.name: stored[item.name] for item in fields(cls) if item.name in stored})
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is a damaged steering vector ({error}); get a fresh copy") from error
        if language is not None and vector.language != language_code(language):
            raise ValueError(f"{path} holds a vector for {vector.language}, not {language}; ask for that language")
        return vector

    def _stored_fields(self) -> JsonObject:
        stored = {item.name: getattr(self, item.name) for item in fields(self) if item.name not in OPERATORS}
        return {**stored, "features": list(map(asdict, self.features)), "width": self.width, **self.operation.stored()}


def _unit(direction: Tensor) -> Tensor:
    direction = own_copy(direction)
    norm = direction.norm().item()
    if direction.ndim != 1 or not 0 < norm < math.inf:
        raise ValueError(
            f"direction has shape {tuple(direction.shape)} and norm {norm}; give one finite, non-zero vector"
        )
    # A unit vector is left alone, so that saving and loading change no bit.
    return direction if abs(norm - 1) < 1e-5 else direction / norm


def _quoted(tokens: Sequence[str]) -> str:
    return " ".join(map(repr, tokens))
