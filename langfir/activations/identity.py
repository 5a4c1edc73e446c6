"""Which model some activations came from, whatever wraps it."""

from pathlib import Path
from typing import TypedDict

from huggingface_hub import try_to_load_from_cache
from transformers import PreTrainedModel

from acros_common.cards import license_of
from acros_common.hub import is_hub_id
from langfir.activations.layers import name_of
from langfir.activations.signatures import Signature, signature_of


class ModelIdentity(TypedDict):
    """The fields of a `SteeringVector` that name its model."""

    base_model: str | None
    revision: str | None
    model_type: str | None
    license: str | None
    signature: Signature | None


def identity_of(model: PreTrainedModel, revision: str | None = None) -> ModelIdentity:
    """Return what a vector records of `model`. Give its `revision` if you know it."""
    config = model.config
    return ModelIdentity(
        base_model=name_of(model),
        revision=revision or revision_of(model),
        model_type=config.get_text_config().model_type,
        license=getattr(config, "base_model_license", None) or license_of(config.name_or_path),
        signature=signature_of(model),
    )


def revision_of(model: PreTrainedModel) -> str | None:
    """Return the Hub commit of the weights. A loaded model does not say, so it is known only if just one is cached."""
    name = name_of(model)
    if name is None or not is_hub_id(name):
        return None
    config = try_to_load_from_cache(name, "config.json")
    if not isinstance(config, str):
        return None
    snapshots = list(Path(config).parents[1].iterdir())
    return snapshots[0].name if len(snapshots) == 1 else None
