"""`discover`: from a user's sentences to a vector or a clamp."""

import itertools
import random
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data import read_texts
from acros_common.hooks import changing_outputs
from acros_common.json_types import JsonObject
from acros_common.language_checks import check_code, check_language
from acros_common.languages import language_code
from acros_common.models.batching import require_head
from langfir.activations import evaluating, ordinary_tokens
from langfir.activations.identity import identity_of
from langfir.activations.layers import find_blocks
from langfir.activations.store import ActivationStore
from langfir.clamp.contrast import Contrast, is_by_language, other_languages
from langfir.clamp.discovery import check_enough, discover_clamp
from langfir.discovery.search import Search
from langfir.methods import Setting
from langfir.methods.making import check_contrast
from langfir.sae import ResidualSAE, SAESource, load_sae
from langfir.vector import SteeringVector

DISCOVERY_METHODS = ("clamp", "sae-free", "diffmean", "langfir")
THRESHOLD = 0.8
TOP_K = 100


def discover(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Iterable[str],
    language: str,
    sae: SAESource | None = None,
    layer: int | None = None,
    scale: float | None = None,
    *,
    method: str | None = None,
    relative_scale: float | None = None,
    sae_id: str | None = None,
    contrast: Contrast | None = None,
    extend_contrast: bool = False,
    threshold: float = THRESHOLD,
    top_k: int = TOP_K,
    max_sentences: int = 100,
    seed: int = 0,
    revision: str | None = None,
    chat_template_kwargs: JsonObject | None = None,
    progress: bool = True,
) -> SteeringVector:
    """Make a vector that steers `model` into the language of `sentences`.

    Args:
        sentences: anything that `acros.read_texts` takes. The first `max_sentences` are used.
        language: its code, such as de, deu or deu_Latn.
        method: "clamp" is a chat model's default. It takes 20 sentences or more, and no SAE, layer or scale. With one
            of those, or for a base model, the vector adds: "langfir" with an SAE, "diffmean" with a contrast, and else
            "sae-free".
        sae: anything that `load_sae` takes; the layer is then the SAE's. With no SAE, the direction is the
            sentences' mean residual minus that of random tokens.
        sae_id: the SAE's id in its release, or its subfolder.
        contrast: sentences of the language to steer away from, in place of random tokens. This is the DiffMean
            baseline, and takes no SAE. For a clamp it replaces the embedded languages, and may be a dict of several
            by their codes.
        extend_contrast: add a clamp's `contrast` to the embedded languages instead.
        layer: the block whose output is steered. By default it is chosen on a held-out fifth of the sentences.
        scale: the added vector's length. By default it is chosen in the same way.
        relative_scale: instead of `scale`, a share of the median residual norm; 0.3 to 0.6 is usual.
        threshold: tau, the share of samples in which a feature must be active.
        top_k: the most features in the direction.
        seed: for the random tokens and the held-out sentences.
        revision: the model's, for the record. By default it is read from the Hub cache.
        chat_template_kwargs: for a clamp, variables of the chat template. Thinking is turned off in any case.

    Example:
        >>> german = discover(model, tokenizer, "german.txt", language="de")
        >>> with german.apply(model):
        ...     model.generate(**inputs)
    """
    require_head(model)
    check_code(language)
    language = language_code(language)
    if not 0 < threshold <= 1 or top_k < 1 or max_sentences < 1:
        raise ValueError(
            f"threshold={threshold}, top_k={top_k}, max_sentences={max_sentences}; use a share up to 1 and two counts"
        )
    method = choose_method(
        method, sae, contrast, extend_contrast, layer, scale, relative_scale, bool(tokenizer.chat_template)
    )
    if chat_template_kwargs and method != "clamp":
        raise ValueError(f"chat_template_kwargs is for a clamp, and {method} reads plain sentences; drop it")
    if sae is None and (sae_id, threshold, top_k) != (None, THRESHOLD, TOP_K):
        raise ValueError(f"sae_id, threshold and top_k choose an SAE's features, and {method} has no SAE; drop them")
    texts = list(itertools.islice(read_texts(sentences), max_sentences))

    loaded_sae = None
    if method == "clamp":
        check_enough(texts)
        others = other_languages(texts, language, contrast, extend_contrast)
        vector = discover_clamp(model, tokenizer, texts, language, others, seed, progress, chat_template_kwargs)
    else:
        check_language(texts, language)
        source = [] if contrast is None else list(itertools.islice(read_texts(contrast), len(texts)))
        check_contrast(texts, source)
        if sae is not None:
            loaded_sae = load_sae(sae, sae_id, layer)
            loaded_sae.check_fits(model)
            layer = loaded_sae.layer
        random.Random(seed).shuffle(texts)
        label = language if progress else None
        activations = ActivationStore(model, tokenizer, texts, source, progress=label, tokens_kept=None)
        setting = Setting(method, top_k=top_k, threshold=threshold, seed=seed)
        vector = Search(activations, texts, language, setting, loaded_sae, layer, scale, relative_scale).run(progress)
    return replace(with_promoted_tokens(model, tokenizer, vector, loaded_sae), **identity_of(model, revision))


def choose_method(
    method: str | None,
    sae: object,
    contrast: object,
    extend_contrast: bool,
    layer: int | None,
    scale: float | None,
    relative_scale: float | None,
    is_chat_model: bool = False,
) -> str:
    """Return the method that these arguments of `discover` ask for, or say which of them do not go together."""
    if method is not None and method not in DISCOVERY_METHODS:
        raise ValueError(f"method={method!r}; use one of {', '.join(DISCOVERY_METHODS)}, or make_vector for the others")
    is_for_adding = any(argument is not None for argument in (sae, layer, scale, relative_scale))
    implies_diffmean = contrast is not None and not extend_contrast and not is_by_language(contrast)
    if method is None and is_chat_model and not is_for_adding and not implies_diffmean:
        return "clamp"
    if method == "clamp":
        if is_for_adding:
            raise ValueError(
                "a clamp takes no SAE, layer or scale; leave them out, and set strength where you apply it"
            )
        return method

    if extend_contrast or is_by_language(contrast):
        raise ValueError(
            "only a clamp contrasts with several languages; ask for the method clamp, or give one contrast"
        )
    if scale is not None and relative_scale is not None:
        raise ValueError("scale and relative_scale are both given; give one")
    if sae is not None and contrast is not None:
        raise ValueError("sae and contrast are both given; LangFIR contrasts with random tokens, so give one")
    implied = "sae-free"
    if sae is not None:
        implied = "langfir"
    elif contrast is not None:
        implied = "diffmean"
    if method not in (None, implied):
        raise ValueError(
            f"method={method!r}, but the other arguments ask for {implied}; "
            "langfir takes an SAE, diffmean a contrast, and sae-free neither"
        )
    return implied


TOKENS_SHOWN = 8


def with_promoted_tokens(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, vector: SteeringVector, sae: ResidualSAE | None
) -> SteeringVector:
    """Return `vector` with `promotes` filled in, for itself and for each of its features."""
    directions = vector.direction[None]
    if sae is not None:
        directions = torch.cat([directions, sae.directions([feature.index for feature in vector.features])])
    of_vector, *of_features = promoted_tokens(model, tokenizer, directions)
    features = [replace(feature, promotes=tokens) for feature, tokens in zip(vector.features, of_features, strict=True)]
    return replace(vector, promotes=of_vector, features=tuple(features))


@torch.no_grad()
def promoted_tokens(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, directions: Tensor
) -> list[tuple[str, ...]]:
    """For each of `directions` (n,D), return the tokens that it raises most through the model's last norm and head."""
    both_signs = torch.cat([directions, -directions])[:, None]  # Their difference cancels any bias.
    any_tokens = torch.zeros(len(both_signs), 1, dtype=torch.long, device=model.device)
    with evaluating(model), changing_outputs(model, {find_blocks(model)[-1]: lambda hidden: both_signs.to(hidden)}):
        logits = model(input_ids=any_tokens, use_cache=False).logits[:, 0].float().cpu()
    raised, lowered = logits.chunk(2)
    pool = ordinary_tokens(tokenizer)
    best = pool[(raised - lowered)[:, pool].topk(TOKENS_SHOWN).indices]
    return [tuple(tokenizer.batch_decode(row[:, None])) for row in best]
