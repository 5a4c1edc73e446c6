"""Refuse a model that cannot do what is asked of it, before any long work."""

from transformers import PreTrainedModel


def require_head(model: PreTrainedModel) -> None:
    """Raise a ValueError if `model` gives no next-token logits, as one that `AutoModel` has loaded does not."""
    if not hasattr(model, "get_output_embeddings") or model.get_output_embeddings() is None:
        raise ValueError(f"{type(model).__name__} has no language-model head; load it with AutoModelForCausalLM")
