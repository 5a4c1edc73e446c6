"""The model card of an ACROS checkpoint or adapter."""

from acros_common.cards import render_card
from configuration_acros import AcrosConfig


def render_model_card(config: AcrosConfig, adapter: bool = False) -> str:
    return render_card(
        "acros.md",
        config.base_model,
        config.base_model_license,
        ["acros", "word-senses"],
        library_name="peft" if adapter else "transformers",
        adapter=adapter,
        config=config,
    )
