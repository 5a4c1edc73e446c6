"""The files beside a folder's vectors that let Transformers steer without this package."""

import itertools
import json
from collections.abc import Iterable
from contextlib import suppress
from importlib import resources
from pathlib import Path

from langcodes import Language

from acros_common.atomic import write_text
from acros_common.languages import language_code, script_code
from langfir.vector.custom_generate import SCRIPT, SPELLINGS

SCRIPT_MARK = "# Written anew on each save. Remove this line to keep your own edits."


def write_script(folder: Path, languages: Iterable[str]) -> bool:
    """Write the script and its languages' spellings, unless the script is someone's own. Return whether it wrote."""
    script = folder / SCRIPT
    if script.exists() and SCRIPT_MARK.encode() not in script.read_bytes():
        return False
    source = resources.files("langfir.vector").joinpath("custom_generate.py").read_text(encoding="utf-8")
    write_text(script, f"{SCRIPT_MARK}\n{source}")
    spellings = {spelling: language for language in languages for spelling in _spellings(language)}
    write_text(folder / SPELLINGS, json.dumps(spellings, indent=2, sort_keys=True) + "\n")
    return True


def _spellings(code: str) -> list[str]:
    """Return the common ways to write a short code, such as deu, deu-latn and de-de. The script has no langcodes."""
    try:
        tag = Language.get(code, normalize=False)
        script = script_code(code)
    except ValueError:  # A file may be named by hand.
        return []
    languages = {code.partition("-")[0]}
    with suppress(LookupError):
        languages |= {tag.to_alpha3("T"), tag.to_alpha3("B")}
    combinations = itertools.product(languages, (None, script), (None, tag.maximize().territory))
    candidates = ["-".join(filter(None, subtags)).lower() for subtags in combinations]
    return [candidate for candidate in candidates if language_code(candidate) == code]
