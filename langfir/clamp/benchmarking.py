"""Our clamp as one of the benchmark's methods. It is fitted once a language, on that language's side of the pairs."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from langfir.activations.cache import Cache
from langfir.activations.layers import find_blocks
from langfir.clamp.contrast import other_languages
from langfir.clamp.conversations import opening_token
from langfir.clamp.discovery import as_vector, check_enough, discover_clamp
from langfir.clamp.operator import Clamp
from langfir.methods import Setting
from langfir.methods.equations import NoDirection
from langfir.vector import SteeringVector


def clamp_vector(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Sequence[str],
    language: str,
    setting: Setting,
    cache: Cache,
    progress: bool,
) -> SteeringVector:
    """Return the clamp of `discover`, from `setting.layer` on and at the strength `setting.scale`."""
    sentences = sentences[: setting.sentences]
    try:
        check_enough(sentences)
        others = other_languages(sentences, language)
    except ValueError as error:
        raise NoDirection(str(error)) from None

    key = ("clamp", sentences, language, setting.seed, tokenizer.chat_template)
    if cache.get(key) is None:
        fitted = discover_clamp(model, tokenizer, sentences, language, others, setting.seed, progress).clamp
        cache.put(key, {name: value for name, value in vars(fitted).items() if isinstance(value, Tensor)})
    whole = Clamp(**cache[key], other_languages=list(others), opening_token=opening_token(tokenizer, {}))

    depth = len(find_blocks(model))
    clamp = whole.on_last_layers(depth - setting.layer)
    settings = {"sentences": len(sentences), **setting.changes()}
    return as_vector(clamp, depth - clamp.layers, language, setting.scale, settings=settings)


def past_first_tokens(vector: SteeringVector | None) -> SteeringVector | None:
    """Return what goes on steering an answer that has begun. A clamp treats an answer's first tokens apart."""
    if vector is None or vector.clamp is None:
        return vector
    return replace(vector, clamp=vector.clamp.without_first_stages())
