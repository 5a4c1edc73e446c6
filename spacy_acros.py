"""The spaCy component "acros_senses". spaCy imports this file for every pipeline, so it imports little itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from spacy.language import Language
from spacy.tokens import Doc, Token

if TYPE_CHECKING:
    from acros.wsd import TaggedWord

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M"
STORED = "acros_senses"  # in `doc.user_data`, as plain values, so that a Doc can be saved


class SenseTagger:
    """Sets `token._.sense` to the `TaggedWord` that a token is part of. Other tokens have None."""

    def __init__(self, model: str, method: str | None, wordnet: str | None, device: str | None) -> None:
        from acros.loading import load_model
        from acros.wsd.tagging import Tagger
        from acros.wsd.wordnet import load_wordnet

        lexicon = load_wordnet(wordnet)
        self._tagger = Tagger(*load_model(model, device=device), lexicon, method)

    def __call__(self, doc: Doc) -> Doc:
        """Tag `doc`, and return it."""
        (tagged,) = self.pipe([doc])
        return tagged

    def pipe(self, docs: Iterable[Doc], batch_size: int | None = None) -> Iterator[Doc]:
        """Tag `docs`, and yield them. They are batched by their lengths, whatever `batch_size` is."""
        for doc, words in self._tagger.stream(docs):
            for word in words:
                tag = word.tag()
                for span in filter(None, (tag.span, tag.particle)):
                    for token in doc.char_span(*span) or ():
                        doc.user_data[f"{STORED} {token.idx}"] = asdict(tag)
            yield doc


def _sense_of(token: Token) -> TaggedWord | None:
    from acros.wsd.tagging import RunnerUp, TaggedWord

    stored = token.doc.user_data.get(f"{STORED} {token.idx}")
    if stored is None:
        return None
    spans = {name: stored[name] and tuple(stored[name]) for name in ("span", "particle")}  # Saving makes them lists.
    return TaggedWord(**{**stored, **spans, "runners_up": tuple(RunnerUp(**one) for one in stored["runners_up"])})


@Language.factory(
    "acros_senses",
    assigns=["token._.sense"],
    default_config={"model": DEFAULT_MODEL, "method": None, "wordnet": None, "device": None},
)
def make_sense_tagger(
    nlp: Language, name: str, model: str, method: str | None, wordnet: str | None, device: str | None
) -> SenseTagger:
    """Return the component. `model` is a decoder's folder or Hub id, and the others are as for `acros.tag_senses`."""
    if nlp.lang != "en":
        raise ValueError(f"{name} tags English with WordNet, and this pipeline is {nlp.lang!r}; use acros.disambiguate")
    Token.set_extension("sense", getter=_sense_of, force=True)
    return SenseTagger(model, method, wordnet, device)
