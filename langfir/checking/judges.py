"""Load the models that judge an answer's language and, if asked for, its meaning."""

import os
from typing import Protocol

import numpy as np

from acros_common.extras import require
from acros_common.hub import hub_options
from acros_common.language_id import DEFAULT_IDENTIFIER, LanguageIdentifier

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class SentenceEncoder(Protocol):
    """What a check uses of a `SentenceTransformer`."""

    def encode(self, sentences: list[str], /, *, normalize_embeddings: bool) -> np.ndarray:
        """Return a vector for each sentence: (sentences, width)."""


IdentifierSource = str | os.PathLike[str] | LanguageIdentifier
EncoderSource = str | os.PathLike[str] | SentenceEncoder


def load_identifier(source: IdentifierSource = DEFAULT_IDENTIFIER) -> LanguageIdentifier:
    """Return the fastText model in a file or a Hub repository. One that is loaded already is returned as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    require("fasttext", "check")
    return LanguageIdentifier(os.fspath(source))


def load_encoder(source: EncoderSource = DEFAULT_ENCODER) -> SentenceEncoder:
    """Return the sentence encoder in a folder or a Hub repository. One that is loaded already is returned as it is."""
    if not isinstance(source, str | os.PathLike):
        return source
    library = require("sentence_transformers", "check")
    name = os.path.expanduser(source)
    try:
        encoder = library.SentenceTransformer(name, **hub_options(name))
    except (OSError, ValueError) as error:
        raise OSError(
            f"could not load the sentence encoder {name} ({error}); give a sentence-transformers folder or Hub id "
            "with --similarity_model (similarity_model= in Python)"
        ) from error
    encoder.source = name  # As a LanguageIdentifier has, so that a result can name both its judges.
    return encoder


def encoder_name(encoder: SentenceEncoder) -> str:
    """Return where `load_encoder` found an encoder or, for one that was loaded otherwise, the name of its class."""
    return getattr(encoder, "source", type(encoder).__name__)
