"""Judge text: is it in the language, and does it repeat itself?"""

from pathlib import Path

from huggingface_hub import hf_hub_download

from acros_common.extras import require
from acros_common.hub import is_hub_id
from acros_common.languages import language_code

CONFIDENCE = 0.5
DEFAULT_IDENTIFIER = "facebook/fasttext-language-identification"


class LanguageIdentifier:
    """fastText's language ID, from a model file such as lid.176.ftz, or a Hub repository with a model.bin."""

    def __init__(self, source: str = DEFAULT_IDENTIFIER) -> None:
        fasttext = require("fasttext", "metrics")
        if not Path(source).is_file() and not is_hub_id(source, file_suffixes=(".ftz", ".bin")):
            raise FileNotFoundError(f"no such file: {source}; give a fastText model such as lid.176.ftz, or a Hub id")
        self.model = fasttext.load_model(source if Path(source).is_file() else hf_hub_download(source, "model.bin"))

    def is_in(self, text: str, language: str) -> bool:
        """At the paper's confidence. Empty text, which fastText calls English, is in no language."""
        line = " ".join(text.split())
        # The binding's own call, since the wrapper's fails on one string under NumPy 2.
        best = self.model.f.predict(line + "\n", 1, CONFIDENCE, "strict") if line else []
        code = language_code(language)
        return any(language_code(label) in (code, code.partition("-")[0]) for _, label in best)
