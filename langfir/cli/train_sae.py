"""Train a small sparse autoencoder on your text, for `langfir discover --sae`."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.loading import load_model
from acros_common.cli.files import announced, check_not_read, file_options
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, MODEL, SEED, Flag, Parser, positive
from acros_common.data import Texts, read_texts
from acros_common.data.texts import hold_out
from langfir.activations.layers import layer_at
from langfir.activations.store import TARGET, ActivationStore
from langfir.analysis.features import RANDOM, sae_quality
from langfir.sae import ResidualSAE
from langfir.sae.loading import CONFIG_FILE
from langfir.sae.training import ARCHITECTURES, DEFAULT_DEPTH, Recipe, sae_kind, train_saes
from storage_acros import check_folder

FEWEST_HELD_OUT = 10  # The paper finds a language's features from as few sentences.

FLAGS = (
    MODEL.but(required=True),
    Flag("--data", "Files or Hub datasets, one a language. They share --max_tokens.", required=True, nargs="+"),
    Flag("--english", "English of the same kind, to centre the SAE on; else embedded samples."),
    Flag("--output_dir", "Where the SAE is saved.", default="sae"),
    Flag("--overwrite", "Replace the SAE that is there.", action="store_true"),
    Flag("--layer", "Read this block's output; by default at 70%% of the depth.", type=int),
    Flag("--layers", "Instead, one SAE for each, in OUTPUT_DIR/layer_N.", type=int, nargs="+"),
    Flag("--width", "The number of features.", type=positive, default=1024),
    Flag("--k", "How many are active at a token, on average.", type=positive, default=16),
    Flag("--max_tokens", "How much of the text is read.", type=positive, default=50_000),
    Flag("--steps", "Updates, of 512 tokens each.", type=positive, default=1500),
    SEED.but("For the first weights and the batches."),
    Flag("--architecture", "One of sae-lens's.", choices=ARCHITECTURES, default="topk"),
    Flag("--cache_dir", "Keep the activations here, to resume or to try other settings."),
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)


def main(argv: Sequence[str]) -> None:
    """Run `langfir train-sae`."""
    flags = Parser("langfir train-sae", __doc__, FLAGS).parse_args(argv)
    if flags.layers and flags.layer is not None:
        raise ValueError("--layer and --layers are both given; give one")
    recipe = Recipe(flags.architecture, flags.width, flags.k, flags.steps, flags.seed)
    layer_folders = {layer: Path(flags.output_dir, f"layer_{layer}") for layer in flags.layers or ()}
    for folder in (flags.output_dir, *layer_folders.values()):
        check_folder(folder, sae_kind(flags.overwrite))
    for folder in filter(None, (flags.output_dir, flags.cache_dir)):
        check_not_read(Path(folder, CONFIG_FILE), *flags.data, flags.english)
    training: dict[str, Iterable[str]] = {}
    held_out = {}
    for source in flags.data:
        training[source], held_out[source] = _split(announced(read_texts(source, **file_options(flags))))
    english = announced(read_texts(flags.english, **file_options(flags))) if flags.english else None

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    layer = layer_at(model, DEFAULT_DEPTH) if flags.layer is None else flags.layer
    folders = layer_folders or {layer: Path(flags.output_dir)}
    saes = train_saes(
        model, tokenizer, training, folders, recipe, flags.max_tokens, flags.overwrite, flags.cache_dir, english
    )
    _report(model, tokenizer, saes, held_out)
    if layer_folders:
        print(f"saved {len(saes)} SAEs under {flags.output_dir}; next: langfir benchmark --sae {flags.output_dir}")
    else:
        print(f"saved an SAE of layer {layer} to {flags.output_dir}; next: langfir discover --sae {flags.output_dir}")


def _split(texts: Texts) -> tuple[Texts, list[str]]:
    """Return the texts to train on, and those for the report. A small file has none to spare."""
    training, held_out = hold_out(texts)
    return (training, held_out) if len(held_out) >= FEWEST_HELD_OUT else (texts, [])


def _report(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    saes: Sequence[ResidualSAE],
    held_out: Mapping[str, list[str]],
) -> None:
    stores = {
        name: ActivationStore(model, tokenizer, texts, progress=name) for name, texts in held_out.items() if texts
    }
    for store in stores.values():
        store.prepare(itertools.product((TARGET, RANDOM), [sae.layer for sae in saes]))
    if stores:
        print("On held-out text:", *(sae_quality(sae, stores) for sae in saes), sep="\n")
    for name in held_out.keys() - stores.keys():
        print(f"{name} has too few texts to hold any out, so it has no figures")
