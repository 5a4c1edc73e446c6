"""Model cards, filled in from the templates in model_cards/."""

import html
import re
from importlib import resources

import jinja2
from huggingface_hub import ModelCardData

from acros_common.hub import hub_options, is_hub_id
from saving_acros import license_in, read_card
from storage_acros import CARD_MARK

# An underscore inside a word, as in num_senses, is no markup.
MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$]|(?<!\w)_|_(?!\w)")


def as_text(value: object) -> str:
    """Return a value for a Markdown line or table cell, escaped so that it can be nothing but text."""
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.5g}"
    one_line = " ".join(str(value).split())
    escaped = MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line)
    return html.escape(escaped, quote=False)


def license_of(source: str) -> str | None:
    """Return the licence id in the card of a model's folder or Hub repository, where one can be read."""
    try:
        return license_in(read_card(source, hub_options(source)))
    except OSError:
        return None


def render_card(
    template: str,
    base_model: str | None,
    license: str | None,
    tags: list[str],
    library_name: str | None = None,
    **values: object,
) -> str:
    """Return a model card: a YAML header, and the file `template` of model_cards/ filled in.

    The template sees `base_model`, `license` and `values`. Every value that it prints is escaped.
    """
    header = ModelCardData(
        base_model=base_model if is_hub_id(base_model or "") else None,  # The Hub refuses any other name there.
        license=license,
        library_name=library_name,
        pipeline_tag="text-generation",
        tags=tags,
    )
    environment = jinja2.Environment(
        finalize=as_text, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    source = resources.files("acros_common.model_cards").joinpath(template).read_text(encoding="utf-8")
    body = environment.from_string(source).render(base_model=base_model, license=license, **values)
    return f"---\n{header.to_yaml()}\n---\n\n{body}\n{CARD_MARK}\n"
