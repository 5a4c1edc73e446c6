"""Train a small SAE for a model that has none.

It takes an equal share of each language's text, reads the residuals, and fits them with sae-lens's trainer.

Shapes: N tokens, S sequences, D width.
"""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data import read_texts
from acros_common.extras import require
from acros_common.fingerprints import module_digest
from acros_common.samples import sample_path
from langfir.activations.cache import Cache
from langfir.activations.layers import find_block, layer_at, name_of
from langfir.activations.residuals import read_residuals
from langfir.activations.tokens import tokenize
from langfir.sae.loading import CONFIG_FILE, WEIGHTS_FILE, load_sae
from langfir.sae.residual_sae import ResidualSAE
from storage_acros import Kind, check_folder, writing_folder

if TYPE_CHECKING:
    from sae_lens import TrainingSAE


#: One corpus, or a dict of several by any names.
Corpora = Iterable[str] | dict[str, Iterable[str]]

DEFAULT_DEPTH = 0.7
ENGLISH_SHARE = 0.2  # English tokens that are added for each token of the user's text

SEQUENCES_A_PART = 128  # A killed run loses at most one part.

BATCH_TOKENS = 512
MEANS_A_BATCH = 128  # LangFIR encodes sentences' means, which an SAE that has seen only tokens reconstructs badly.
#: sae-lens's name for each. BatchTopK is saved as JumpReLU, and in a small SAE a sentence's mean often stays below the
#: thresholds that its tokens set.
ARCHITECTURES = {"topk": "TopKTrainingSAE", "batchtopk": "BatchTopKTrainingSAE"}


@dataclass(frozen=True)
class Recipe:
    """How an SAE is fitted. `train_sae` describes the fields."""

    architecture: str
    width: int
    k: int
    steps: int
    seed: int

    def __post_init__(self) -> None:
        if self.architecture not in ARCHITECTURES:
            raise ValueError(f"architecture={self.architecture!r}; use {' or '.join(ARCHITECTURES)}")
        if not 1 <= self.k <= self.width or self.steps < 1:
            raise ValueError(f"k={self.k}, width={self.width}, steps={self.steps}; use positive numbers, k <= width")


class States(NamedTuple):
    """One layer's residuals."""

    tokens: Tensor  # (N,D), in the model's precision
    means: Tensor  # (S,D), each sequence's mean

    @classmethod
    def joined(cls, parts: Iterable["States"]) -> "States":
        """Return the states of all `parts` together."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))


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
    recipe = Recipe(architecture, width, k, steps, seed)
    (sae,) = train_saes(model, tokenizer, texts, {layer: output_dir}, recipe, max_tokens, overwrite, cache_dir, english)
    return sae


def train_saes(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Corpora,
    output_dirs: Mapping[int, str | os.PathLike[str]],
    recipe: Recipe,
    max_tokens: int,
    overwrite: bool,
    cache_dir: str | os.PathLike[str] | None,
    english: Iterable[str] | None,
) -> list[ResidualSAE]:
    """Train, save and return an SAE for each layer that `output_dirs` has a folder for, from one pass over `texts`.

    The other arguments are those of `train_sae`.
    """
    require("sae_lens", "sae")
    if max_tokens < 1:
        raise ValueError(f"max_tokens={max_tokens}; use a positive number")
    for layer, folder in output_dirs.items():
        find_block(model, layer)
        check_folder(folder, sae_kind(overwrite))

    corpora = list(texts.values()) if type(texts) is dict else [texts]  # A DatasetDict is one corpus, by its splits.
    own = balanced_sequences(model, tokenizer, [read_texts(corpus) for corpus in corpora], max_tokens)
    english_tokens = ENGLISH_SHARE * _token_count(*own)
    english_corpora = _embedded_english() if english is None else [read_texts(english)]
    mixed_in = balanced_sequences(model, tokenizer, english_corpora, max(int(english_tokens), 1))

    cache = Cache(cache_dir, module_digest(model)) if cache_dir else Cache()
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


def balanced_sequences(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, sources: Sequence[Iterable[str]], max_tokens: int
) -> list[list[list[int]]]:
    """Return the token ids of each source's first texts, with `max_tokens` in all.

    The source with the fewest tokens so far gives the next text, since languages differ in tokens per sentence.
    """
    taken: list[list[list[int]]] = [[] for _ in sources]
    counts = [0] * len(sources)
    unfinished = dict(enumerate(map(iter, sources)))
    while unfinished and sum(counts) < max_tokens:
        index = min(unfinished, key=lambda index: counts[index])
        text = next(unfinished[index], None)
        if text is None:
            del unfinished[index]
            continue
        (sequence,) = tokenize(model, tokenizer, [text])
        taken[index].append(sequence)
        counts[index] += len(sequence)
    return taken


def read_states(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sources: Sequence[Sequence[Sequence[int]]],
    layers: Sequence[int],
    cache: Cache,
) -> dict[int, States]:
    """Return the residuals of all sequences at each of `layers`, reading only the parts that `cache` lacks."""
    starts = ((source, start) for source in sources for start in range(0, len(source), SEQUENCES_A_PART))
    parts = [source[start : start + SEQUENCES_A_PART] for source, start in starts]
    with tqdm(desc="Reading activations", total=_token_count(*parts), unit=" tokens", leave=False) as bar:
        for part in parts:
            missing = [layer for layer in layers if cache.get(("states", part, layer)) is None]
            if missing:
                for layer, residuals in read_residuals(model, tokenizer, part, missing).items():
                    states = States(residuals.tokens.to(model.dtype), residuals.means())
                    cache.put(("states", part, layer), states._asdict())
            bar.update(_token_count(part))
    return {layer: States.joined(States(**cache["states", part, layer]) for part in parts) for layer in layers}


def _token_count(*parts: Sequence[Sequence[int]]) -> int:
    return sum(map(len, itertools.chain(*parts)))


def fit_sae(states: States, centre: Tensor, recipe: Recipe, model_name: str | None, layer: int) -> "TrainingSAE":
    """Return an SAE of `states`, leaving the caller's random state as it was.

    Its bias starts at `centre` (D,). From zero, a short run spends features on the residuals' common part instead, and
    those that random tokens happen to miss pass for a language's own.
    """
    sae_lens = require("sae_lens", "sae")
    name = ARCHITECTURES[recipe.architecture]
    config = getattr(sae_lens, f"{name}Config")(
        d_in=len(centre),
        d_sae=recipe.width,
        k=recipe.k,
        normalize_activations="expected_average_only_in",
        metadata=sae_lens.saes.sae.SAEMetadata(model_name=model_name, hook_name=f"blocks.{layer}.hook_resid_post"),
    )
    schedule = sae_lens.config.SAETrainerConfig(
        total_training_samples=recipe.steps * BATCH_TOKENS,
        train_batch_size_samples=BATCH_TOKENS,
        lr=2e-3,
        lr_end=0.0,
        lr_warm_up_steps=recipe.steps // 20,
        lr_decay_steps=recipe.steps // 5,
        dead_feature_window=200,  # A feature that is silent for so many steps is revived by the auxiliary loss.
        n_batches_for_norm_estimate=20,
        autocast=states.tokens.dtype == torch.bfloat16,
    )
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(recipe.seed)
        untrained = getattr(sae_lens, name)(config)
        sae = sae_lens.SAETrainer(schedule, untrained, _centred_batches(states, centre)).fit()
    sae.b_dec.data += centre  # The SAE subtracts its bias from its input, so it now takes plain residuals.
    return sae


def _centred_batches(states: States, centre: Tensor) -> Iterator[Tensor]:
    while True:
        tokens = states.tokens[torch.randint(len(states.tokens), (BATCH_TOKENS - MEANS_A_BATCH,))]
        means = states.means[torch.randint(len(states.means), (MEANS_A_BATCH,))]
        yield torch.cat([tokens.float(), means]) - centre
