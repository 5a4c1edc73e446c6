"""Tell an ACROS model from a plain decoder."""

from transformers import PreTrainedModel

from acros_common.models.checks import require_head


def has_senses(model: PreTrainedModel) -> bool:
    """Return whether `model` has a sense pathway."""
    # Not `isinstance`: a model that was loaded as remote code has another class object.
    return model.config.model_type == "acros"


def require_senses(model: PreTrainedModel, remedy: str = "use a model that `acros induce` has trained") -> None:
    """Raise a ValueError that ends in `remedy` if `model` is a plain decoder."""
    if not has_senses(model):
        raise ValueError(f"{type(model).__name__} has no sense pathway; {remedy}")


def backbone_of(model: PreTrainedModel) -> PreTrainedModel:
    """Return the decoder inside an ACROS model, or a plain decoder itself. One without a head is refused."""
    require_head(model)
    return model.backbone if has_senses(model) else model
