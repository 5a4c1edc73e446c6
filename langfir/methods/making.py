"""The one path from sentences to a vector. Discovery and the benchmark take it too."""

import unicodedata
from collections.abc import Hashable, Iterable
from dataclasses import replace

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data import read_texts
from acros_common.repetition import ngrams
from langfir.activations.identity import identity_of
from langfir.activations.layers import find_block
from langfir.activations.store import SOURCE, TARGET, ActivationStore
from langfir.methods.baselines import source_gate
from langfir.methods.equations import NoDirection
from langfir.methods.table import CLAMP, STEERING_METHODS, MethodInputs, Setting
from langfir.sae import ResidualSAE, SAESource, load_sae
from langfir.vector import SteeringVector

PASSAGE_LETTERS = 12  # Different sentences of one language seldom share so many in a row.
MOST_SHARED = 0.7


def make_vector(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Iterable[str],
    language: str,
    setting: Setting,
    *,
    source: Iterable[str] | None = None,
    sae: SAESource | None = None,
) -> SteeringVector:
    """Return the vector of any steering method, at a setting that you choose. `discover` chooses one for you.

    Args:
        sentences: text in `language`, as anything that `acros.read_texts` takes.
        source: the same sentences in English, for the methods that contrast two languages.
        sae: anything that `load_sae` takes, for the methods that need one.

    Example:
        >>> setting = Setting("lda", layer=17, scale=0.5, relative=True)
        >>> vector = make_vector(model, tokenizer, "de.txt", "de", setting, source="en.txt")
    """
    if setting.method == CLAMP:
        raise ValueError('a clamp has no setting to choose; make one with discover(method="clamp")')
    if setting.method not in STEERING_METHODS:
        raise ValueError(f"{setting.method} makes no vector; use one of {', '.join(STEERING_METHODS)}")
    loaded_sae = None
    if STEERING_METHODS[setting.method].needs_sae:
        if sae is None:
            raise ValueError(f"{setting.method} needs an SAE; give one, or train one with `langfir train-sae`")
        loaded_sae = load_sae(sae, layer=setting.layer)
        loaded_sae.check_fits(model)
    find_block(model, setting.layer)

    targets = list(read_texts(sentences))
    sources = [] if source is None else list(read_texts(source))
    contrasted, _ = setting.needs(model).contrast
    if contrasted == SOURCE:
        check_contrast(targets, sources, "source")
    activations = ActivationStore(model, tokenizer, targets, sources)
    if loaded_sae is not None:
        loaded_sae.variance_explained(activations.at(TARGET, loaded_sae.layer).tokens)  # It warns if that is low.
    return replace(vector_from(activations, language, setting, loaded_sae), **identity_of(model))


def vector_from(
    activations: ActivationStore, language: str, setting: Setting, sae: ResidualSAE | None
) -> SteeringVector:
    """Return the vector of `setting`, reading only the activations that the store still lacks."""
    method = STEERING_METHODS[setting.method]
    needs = setting.needs(activations.model)
    activations.prepare(needs)
    steered = activations.at(*needs.steered)
    target = activations.at(*needs.target)
    contrast = activations.at(*needs.contrast)

    inputs = MethodInputs(
        target=target.means[: setting.sentences],
        contrast=contrast.means[: setting.sentences],
        given_sae=sae,
        top_k=setting.top_k or method.top_k,
        threshold=setting.threshold,
        filtered=setting.filtered,
    )
    direction, features = method.find_direction(inputs)
    if not direction.any():
        raise NoDirection(
            f"{setting.method} finds no direction for {language} at layer {setting.layer}; try another layer"
        )

    scale = setting.scale
    if method.operator == "overwrite":
        scale *= direction.norm().item()
    elif setting.relative:
        scale *= steered.spread.item()
    return SteeringVector(
        direction,
        setting.layer,
        scale,
        language,
        setting.method,
        residual_norm=steered.norm.item(),
        sae=sae.name if sae else None,
        features=features,
        settings={"sentences": len(target.means), **setting.changes()},
        operator=method.operator,
        gate=source_gate(target.tokens, contrast.tokens, inputs.sae) if method.operator == "gate" else None,
    )


def check_contrast(sentences: Iterable[str], contrast: Iterable[str], name: str = "contrast") -> None:
    """Raise a ValueError that calls `contrast` by `name`, if most of it is in `sentences`, or most of them in it.

    Their difference would be only noise. Order, letter case, spacing and punctuation make no difference.
    """
    own = _passages(sentences)
    other = _passages(contrast)
    if len(own & other) > MOST_SHARED * min(len(own), len(other)):
        raise ValueError(
            f"{name} is the same text as the sentences, or nearly, so their difference is noise; "
            "give sentences of another language"
        )


def _passages(texts: Iterable[str]) -> set[tuple[Hashable, ...]]:
    passages = set()
    for text in texts:
        letters = [letter for letter in unicodedata.normalize("NFKC", text).casefold() if letter.isalnum()]
        passages.update(ngrams(letters, PASSAGE_LETTERS) or [tuple(letters)])
    return passages
