"""Train a small TopK SAE with sae-lens, for a model that has none."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from acros_common.data import read_texts
from acros_common.extras import require
from acros_common.samples import sample_path
from langfir.activations.layers import find_block, layer_at, name_of
from langfir.activations.residuals import read_residuals, tokenize
from langfir.sae.loading import ResidualSAE, load_sae
from saving_acros import replacing_files

BATCH = 512
ENGLISH_SHARE = 0.2


def train_sae(
    model: Any,
    tokenizer: Any,
    texts: Iterable[str],
    output_dir: str | os.PathLike[str],
    *,
    layer: int | None = None,
    width: int = 1024,
    k: int = 16,
    max_tokens: int = 50_000,
    steps: int = 1500,
    seed: int = 0,
    overwrite: bool = False,
) -> ResidualSAE:
    """Train on the first `max_tokens` of `texts`, save to `output_dir` in sae-lens's format, and return the SAE.

    Some embedded English prose is mixed in: trained on one language alone, an SAE puts the language in its bias, where
    no feature shows it. `layer` defaults to 70% of the model's depth.
    """
    layer = layer_at(model, 0.7) if layer is None else layer
    options = {"width": width, "k": k, "max_tokens": max_tokens, "steps": steps, "seed": seed}
    return train_saes(model, tokenizer, texts, {layer: output_dir}, overwrite=overwrite, **options)[0]


def train_saes(
    model: Any,
    tokenizer: Any,
    texts: Iterable[str],
    output_dirs: Mapping[int, str | os.PathLike[str]],
    *,
    width: int = 1024,
    k: int = 16,
    max_tokens: int = 50_000,
    steps: int = 1500,
    seed: int = 0,
    overwrite: bool = False,
) -> list[ResidualSAE]:
    """As `train_sae`, for each layer that `output_dirs` has a folder for, from one pass over the text."""
    require("sae_lens", "sae")
    if not 1 <= k <= width or steps < 1 or max_tokens < 1:
        raise ValueError(
            f"k={k}, width={width}, steps={steps}, max_tokens={max_tokens}; use positive numbers, k <= width"
        )
    for layer, folder in output_dirs.items():
        find_block(model, layer)
        check_output_dir(folder, overwrite)

    sequences = _take(model, tokenizer, read_texts(texts), max_tokens)
    english = int(ENGLISH_SHARE * sum(map(len, sequences)))
    sequences += _take(model, tokenizer, read_texts(sample_path("prose.txt")), english)
    for layer, residuals in read_residuals(model, tokenizer, sequences, [*output_dirs], "Reading activations").items():
        sae = _fit(model, layer, residuals.tokens, width, k, steps, seed)
        with replacing_files(output_dirs[layer]) as scratch:
            sae.save_inference_model(scratch)
    return [load_sae(folder) for folder in output_dirs.values()]


def _fit(model: Any, layer: int, tokens: Tensor, width: int, k: int, steps: int, seed: int) -> Any:
    sae_lens = require("sae_lens", "sae")
    metadata = sae_lens.saes.sae.SAEMetadata(model_name=name_of(model), hook_name=f"blocks.{layer}.hook_resid_post")
    config = sae_lens.TopKTrainingSAEConfig(
        d_in=tokens.shape[1], d_sae=width, k=k, normalize_activations="expected_average_only_in", metadata=metadata
    )
    schedule = sae_lens.config.SAETrainerConfig(
        total_training_samples=steps * BATCH,
        train_batch_size_samples=BATCH,
        lr=2e-3,
        lr_end=0.0,
        lr_warm_up_steps=steps // 20,
        lr_decay_steps=steps // 5,
        dead_feature_window=200,
        n_batches_for_norm_estimate=20,
    )
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(seed)
        return sae_lens.SAETrainer(schedule, sae_lens.TopKTrainingSAE(config), _batches(tokens)).fit()


def check_output_dir(output_dir: str | os.PathLike[str], overwrite: bool) -> None:
    if Path(output_dir).is_file():
        raise NotADirectoryError(f"{output_dir} is a file; give a folder")
    if Path(output_dir, "cfg.json").exists() and not overwrite:
        raise FileExistsError(f"{output_dir} holds an SAE; give another folder, or --overwrite")


def _take(model: Any, tokenizer: Any, texts: Iterable[str], tokens: int) -> list[list[int]]:
    sequences: list[list[int]] = []
    for text in texts:
        if tokens <= 0:
            break
        sequences += tokenize(model, tokenizer, [text])
        tokens -= len(sequences[-1])
    return sequences


def _batches(tokens: Tensor) -> Iterator[Tensor]:
    while True:
        yield tokens[torch.randint(len(tokens), (BATCH,))]
