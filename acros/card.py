"""The model card of an ACROS checkpoint or adapter."""

from acros_common.cards import render_card
from configuration_acros import AcrosConfig


def render_model_card(config: AcrosConfig, adapter: bool = False) -> str:
    """Return the README.md of a model with this configuration, or with `adapter`, of the LoRA adapter that makes it."""
    return render_card(
        "acros.md",
        base_model=config.base_model,
        license=config.base_model_license,
        tags=["acros", "word-senses"],
        library_name="peft" if adapter else "transformers",
        adapter=adapter,
        config=config,
    )
