"""The files beside a folder's vectors that let Transformers steer without this package."""

import itertools
import json
from collections.abc import Iterable
from contextlib import suppress
from importlib import resources
from pathlib import Path

from langcodes import Language

from acros_common.languages import language_code, script_code
from langfir.vector.custom_generate import SCRIPT, SPELLINGS

SCRIPT_MARK = "# Written anew on each save. Remove this line to keep your own edits."


def has_own_script(folder: Path) -> bool:
    """Return whether `folder` holds a script that is written anew on each save."""
    script = folder / SCRIPT
    return script.is_file() and SCRIPT_MARK.encode() in script.read_bytes()


def has_room_for_script(folder: Path) -> bool:
    """Return whether the script would replace nothing of someone's own."""
    return has_own_script(folder) or not any((folder / name).exists() for name in (SCRIPT, SPELLINGS))


def write_script(folder: Path, languages: Iterable[str]) -> None:
    """Write the script and its languages' spellings."""
    source = resources.files("langfir.vector").joinpath("custom_generate.py").read_text(encoding="utf-8")
    spellings = {spelling: language for language in languages for spelling in _spellings(language)}
    (folder / SCRIPT).parent.mkdir()
    (folder / SCRIPT).write_text(f"{SCRIPT_MARK}\n{source}", encoding="utf-8")
    (folder / SPELLINGS).write_text(json.dumps(spellings, indent=2, sort_keys=True) + "\n", encoding="utf-8")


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
