"""Train a small SAE for a model that has none."""

import json
import os
from collections.abc import Iterable, Mapping

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data import read_texts
from acros_common.extras import require
from acros_common.samples import sample_path
from langfir.activations.cache import Cache, fingerprint
from langfir.activations.identity import name_of
from langfir.activations.layers import find_block, layer_at
from langfir.sae.fitting import Recipe, fit_sae
from langfir.sae.loading import CONFIG_FILE, WEIGHTS_FILE, load_sae
from langfir.sae.residual_sae import ResidualSAE
from langfir.sae.states import States, balanced_sequences, read_states
from storage_acros import Kind, check_folder, writing_folder

#: One corpus, or a dict of several by any names.
Corpora = Iterable[str] | dict[str, Iterable[str]]

DEFAULT_DEPTH = 0.7
ENGLISH_SHARE = 0.2  # English tokens that are added for each token of the user's text


def train_sae(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Corpora,
    output_dir: str | os.PathLike[str],
    *,
    layer: int | None = None,
    width: int = 1024,
    k: int = 16,
    max_tokens: int = 50_000,
    steps: int = 1500,
    seed: int = 0,
    overwrite: bool = False,
    architecture: str = "topk",
    cache_dir: str | os.PathLike[str] | None = None,
    english: Iterable[str] | None = None,
) -> ResidualSAE:
    """Train an SAE on the model's residuals for `texts`, save it to `output_dir` in sae-lens's format, and return it.

    Some English is mixed in, and the SAE is centred on it, as a large SAE is by its mostly English data. A
    language's feature then points from English to that language.

    Args:
        texts: anything that `acros.read_texts` takes; or a dict with one for each language, which share `max_tokens`.
        layer: the block whose output the SAE reads; by default at 70% of the model's depth.
        width: the number of features.
        k: how many of them are active at a token, on average.
        max_tokens: how much of `texts` is read, from the start.
        steps: optimiser updates, of 512 tokens each.
        seed: for the initialisation and the batches.
        overwrite: replace an SAE that is in `output_dir`.
        architecture: "topk" or "batchtopk".
        cache_dir: where the residuals are kept, so that a killed run resumes and another recipe need not read them.
        english: English of the same kind as `texts`, and no translation of them. By default, embedded samples.

    Example:
        >>> sae = train_sae(model, tokenizer, german, "sae")
        >>> vector = langfir.discover(model, tokenizer, german, "de", sae=sae)
    """
    if layer is None:
        layer = layer_at(model, DEFAULT_DEPTH)
    saes = train_saes(
        model,
        tokenizer,
        texts,
        {layer: output_dir},
        width=width,
        k=k,
        max_tokens=max_tokens,
        steps=steps,
        seed=seed,
        overwrite=overwrite,
        architecture=architecture,
        cache_dir=cache_dir,
        english=english,
    )
    return saes[0]


def train_saes(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Corpora,
    output_dirs: Mapping[int, str | os.PathLike[str]],
    *,
    width: int = 1024,
    k: int = 16,
    max_tokens: int = 50_000,
    steps: int = 1500,
    seed: int = 0,
    overwrite: bool = False,
    architecture: str = "topk",
    cache_dir: str | os.PathLike[str] | None = None,
    english: Iterable[str] | None = None,
) -> list[ResidualSAE]:
    """Train, save and return an SAE for each layer that `output_dirs` has a folder for, from one pass over `texts`.

    The other arguments are those of `train_sae`.
    """
    require("sae_lens", "sae")
    recipe = Recipe(architecture, width, k, steps, seed)
    if max_tokens < 1:
        raise ValueError(f"max_tokens={max_tokens}; use a positive number")
    for layer, folder in output_dirs.items():
        find_block(model, layer)
        check_folder(folder, sae_kind(overwrite))

    corpora = list(texts.values()) if type(texts) is dict else [texts]  # A DatasetDict is one corpus, by its splits.
    own = balanced_sequences(model, tokenizer, [read_texts(corpus) for corpus in corpora], max_tokens)
    english_tokens = ENGLISH_SHARE * sum(len(sequence) for sequences in own for sequence in sequences)
    english_corpora = _embedded_english() if english is None else [read_texts(english)]
    mixed_in = balanced_sequences(model, tokenizer, english_corpora, max(int(english_tokens), 1))

    cache = Cache(cache_dir, fingerprint(model)) if cache_dir else Cache()
    own_states = read_states(model, tokenizer, own, list(output_dirs), cache)
    english_states = read_states(model, tokenizer, mixed_in, list(output_dirs), cache)
    for layer in output_dirs:
        states = States.joined([own_states.pop(layer), english_states[layer]])
        centre = english_states[layer].tokens.float().mean(0)
        sae = fit_sae(states, centre, recipe, name_of(model), layer)
        with writing_folder(output_dirs[layer], sae_kind(overwrite)) as scratch:
            sae.save_inference_model(scratch)
    return [load_sae(folder) for folder in output_dirs.values()]


def sae_kind(overwrite: bool) -> Kind:
    """Return the kind of output that an SAE's folder is. An earlier one is replaced only with `overwrite`."""
    files = (CONFIG_FILE, WEIGHTS_FILE)
    if not overwrite:
        return Kind(parts=files, remedy="give another folder, or if it holds an SAE, --overwrite")
    return Kind("part of an SAE", lambda path: "d_sae" in json.loads(path.read_bytes()), files[:1], files)


def _embedded_english() -> list[Iterable[str]]:
    """Single sentences too: states near a text's start differ from later ones, and that must not pass for language."""
    return [read_texts(sample_path("sentences.tsv"), column="en"), read_texts(sample_path("prose.txt"))]
