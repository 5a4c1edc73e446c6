"""Tell whether a text is in a language."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from acros_common.extras import require
from acros_common.hub import is_hub_id
from acros_common.languages import language_code

CONFIDENCE = 0.5  # The LangFIR paper's.
DEFAULT_IDENTIFIER = "facebook/fasttext-language-identification"


class LanguageIdentifier:
    """fastText's language ID, from a model file such as lid.176.ftz, or a Hub repository with a model.bin.

    Example:
        >>> LanguageIdentifier("lid.176.ftz").is_in("Das ist ein Satz.", "de")
        True
    """

    def __init__(self, source: str = DEFAULT_IDENTIFIER) -> None:
        fasttext = require("fasttext", "metrics")
        if not Path(source).is_file() and not is_hub_id(source, file_suffixes=(".ftz", ".bin")):
            raise FileNotFoundError(f"no such file: {source}; give a fastText model such as lid.176.ftz, or a Hub id")
        model_file = source if Path(source).is_file() else hf_hub_download(source, "model.bin")
        self.model = fasttext.load_model(model_file)

    def is_in(self, text: str, language: str) -> bool:
        """Return whether fastText's first guess for `text` is `language`, with a probability of `CONFIDENCE` or more.

        Empty text, which fastText calls English, is in no language.
        """
        code = language_code(language)
        line = " ".join(text.split())
        if not line:
            return False
        # The binding's own call, since the wrapper's fails on one string under NumPy 2.
        guesses = self.model.f.predict(line + "\n", 1, CONFIDENCE, "strict")
        base_code = code.partition("-")[0]
        return any(language_code(label) in (code, base_code) for _, label in guesses)
