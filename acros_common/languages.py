"""One short code for each language, however a data set or a detector spells it."""

import functools
import re

from langcodes import Language
from langcodes.data_dicts import LIKELY_SUBTAGS, MACROLANGUAGES, NORMALIZED_MACROLANGUAGES
from langcodes.registry_parser import parse_registry

_LABEL = "__label__"
# Narrower than BCP 47, whose extensions and private-use tags name no language variety.
_TAG = re.compile(
    r"(?P<language>[a-z]{2,3})(?:-(?P<script>[a-z]{4}))?(?:-(?P<region>[a-z]{2}|[0-9]{3}))?"
    r"(?P<variants>(?:-(?:[a-z0-9]{5,8}|[0-9][a-z0-9]{3}))*)"
)
# Where fastText's lid.176 and Unicode's CLDR, which langcodes follows, choose differently.
_LANGUAGES = {"nb": "no", "fil": "tl", "sh": "sh", "hbs": "sh", "pbt": "ps", "quy": "qu"}
# CLDR gives the region with the most speakers, which would make pt-BR plain pt. Arabic has no one home.
_HOMES = {"pt": "PT", "ar": None}
# The registry calls both "Han", and tells them apart only in brackets.
_SCRIPT_NAMES = {"Hans": "Simplified", "Hant": "Traditional"}


def language_code(name: str) -> str:
    """Return the short code of a language: `de` for `deu`, `ger`, `de-DE` or `__label__deu_Latn`.

    A script or region stays only if it is not the language's default (`zh-hant`, `pt-br`).
    The result matches `[a-z]{2,3}(-[a-z0-9]{2,8})*`, so it is safe as a file name.

    Example:
        >>> language_code("zho_Hant")
        'zh-hant'
    """
    is_ascii = isinstance(name, str) and name.isascii()  # lower-casing would turn the Kelvin sign into a k
    text = name.strip().lower() if is_ascii else ""
    if text == f"{_LABEL}als":  # lid.176 follows Wikipedia, where als is Alemannic; in ISO 639 it is Albanian
        return "gsw"
    match = _TAG.fullmatch(text.removeprefix(_LABEL).replace("_", "-"))
    if not match:
        raise ValueError(f"{name!r} is not a language code; use one such as de, deu, deu_Latn, pt-BR or zh-Hant")

    language, implied = _short_code(match["language"])
    region = match["region"].upper() if match["region"] else implied.territory
    script = match["script"].title() if match["script"] else implied.script
    script = script or _likely_script(language, region)
    subtags = [language]
    if not _is_default_script(language, script, region):
        subtags.append(script)
    if region and region != _home_region(language, script):
        subtags.append(region)
    return "-".join(subtags).lower() + match["variants"]


@functools.cache
def language_name(code: str) -> str:
    """Return a language's English name, from the IANA registry that langcodes ships."""
    return _registered_name("language", language_code(code).partition("-")[0], code)


def variety_name(code: str) -> str:
    """Return a language's English name, with the script and the region if its short code has them.

    Example:
        >>> variety_name("pt-BR"), variety_name("zho_Hant")
        ('Portuguese (Brazil)', 'Chinese (Traditional script)')
    """
    tag = Language.get(language_code(code), normalize=False)
    details = []
    if tag.script:
        script = _SCRIPT_NAMES.get(tag.script) or _registered_name("script", tag.script, code)
        details.append(f"{script} script")
    if tag.territory:
        region = _registered_name("region", tag.territory, code)
        details.append(region.partition(",")[0])
    name = language_name(code)
    return f"{name} ({', '.join(details)})" if details else name


def script_code(code: str) -> str:
    """Return the ISO 15924 code of the script that a language is written in: `Latn` for `de`, `Jpan` for `ja`."""
    short_code = language_code(code)
    tag = Language.get(short_code, normalize=False)
    return tag.script or _likely_script(short_code.partition("-")[0], tag.territory)


def _registered_name(kind: str, subtag: str, code: str) -> str:
    """Return the name of one subtag of `code`. Its `kind` is "language", "script" or "region"."""
    for entry in parse_registry():
        if entry.get("Type") == kind and entry["Subtag"] == subtag:
            return re.sub(r" \(.*", "", entry["Description"][0])
    raise ValueError(f"no {kind} has the code {code!r}; use one such as de, deu or deu_Latn")


def _short_code(code: str) -> tuple[str, Language]:
    """Return the short code, and a tag with the script or region that it implies: prs is fa in Afghanistan."""
    tag = Language.make(language=code) if code in _LANGUAGES else Language.get(code)
    code = tag.language or code
    broad = NORMALIZED_MACROLANGUAGES.get(code, code)
    # Only a shorter code is an improvement: lid.176 keeps bcl and pnb, and FLORES has both Twi and Akan.
    shortest = broad if len(broad) < len(code) else code
    return _LANGUAGES.get(code, shortest), tag


def _likely(*tags: str) -> Language:
    """Return the likely script and region of the first of `tags` that CLDR knows."""
    # Language.maximize() would guess Latin script and the USA for a language that it does not know.
    for tag in tags:
        if tag in LIKELY_SUBTAGS:
            return Language.get(LIKELY_SUBTAGS[tag])
    return Language.make()


def _likely_script(language: str, region: str | None = None) -> str:
    if language == "azb":  # CLDR lacks it, and the rest of Azerbaijani is in Latin script
        return "Arab"
    return _likely(f"{language}-{region}", language, MACROLANGUAGES.get(language, "")).script or "Latn"


def _home_region(language: str, script: str) -> str | None:
    return _HOMES.get(language, _likely(f"{language}-{script}", language).territory)


def _is_default_script(language: str, script: str, region: str | None) -> bool:
    """Return whether the code means the same without its script."""
    if language == "ko" and script == "Hang":  # FLORES's name for what CLDR calls Kore
        return True
    if region == _home_region(language, script):
        region = None
    # zh-Hans-TW needs its default script, because zh-TW means Traditional.
    return script == _likely_script(language) and script == _likely_script(language, region)
