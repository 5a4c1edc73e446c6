"""Tell an ACROS model from a plain decoder."""

from typing import Any


def has_senses(model: Any) -> bool:
    return model.config.model_type == "acros"


def require_senses(model: Any, remedy: str = "use a model that `acros induce` has trained") -> None:
    if not has_senses(model):
        raise ValueError(f"{type(model).__name__} has no sense pathway; {remedy}")


def backbone_of(model: Any) -> Any:
    return model.backbone if has_senses(model) else model
