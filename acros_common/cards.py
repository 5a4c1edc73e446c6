"""Model cards, filled in from the templates in model_cards/."""

import html
import re
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from huggingface_hub import ModelCardData
from transformers.utils import cached_file

from acros_common.hub import hub_options, is_hub_id
from saving_acros import CARD_MARK, license_in


def as_text(value: Any) -> str:
    """A value for a Markdown line or table cell, in which it can be nothing but text."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.5g}"
    escaped = re.sub(r"([\\`*\[\]|~$]|(?<!\w)_|_(?!\w))", r"\\\1", " ".join(str(value).split()))
    return html.escape(escaped, quote=False)


def license_of(source: str) -> str | None:
    """The licence in the card of a model's folder or Hub repository, where one can be read."""
    try:
        card = cached_file(source, "README.md", **hub_options(source)) if source else None
        return license_in(Path(card).read_text(encoding="utf-8")) if card else None
    except (OSError, ValueError):
        return None


def render_card(template: str, base_model: str | None, license: str | None, tags: list[str], **values: Any) -> str:
    """A card's YAML header and body. Every value that the template prints is escaped."""
    header = ModelCardData(
        base_model=base_model if is_hub_id(base_model or "") else None,
        license=license,
        library_name=values.pop("library_name", None),
        pipeline_tag="text-generation",
        tags=tags,
    )
    environment = jinja2.Environment(
        finalize=as_text, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    source = resources.files("acros_common.model_cards").joinpath(template).read_text(encoding="utf-8")
    body = environment.from_string(source).render(base_model=base_model, license=license, **values)
    return f"---\n{header.to_yaml()}\n---\n\n{body}\n{CARD_MARK}\n"
