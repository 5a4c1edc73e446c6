"""Train a small sparse autoencoder on your text, for `langfir discover --sae`."""

import argparse
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.loading import load_model
from acros_common.cli.options import add_device_flags, add_file_flags, announced, check_not_read, file_options, positive
from acros_common.cli.parser import Parser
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


def main(argv: Sequence[str]) -> None:
    """Run `langfir train-sae` with the arguments `argv`."""
    flags = _parse(argv)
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


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="langfir train-sae", description=__doc__)
    parser.add_argument("--model", required=True, help="A decoder's Hub id or folder.")
    parser.add_argument(
        "--data", required=True, nargs="+", help="Files or Hub datasets, one a language. They share --max_tokens."
    )
    parser.add_argument("--english", help="English of the same kind, to centre the SAE on; else embedded samples.")
    parser.add_argument("--output_dir", default="sae", help="Where the SAE is saved.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the SAE that is there.")
    parser.add_argument("--layer", type=int, help="Read this block's output; by default at 70%% of the depth.")
    parser.add_argument("--layers", type=int, nargs="+", help="Instead, one SAE for each, in OUTPUT_DIR/layer_N.")
    parser.add_argument("--width", type=positive, default=1024, help="The number of features.")
    parser.add_argument("--k", type=positive, default=16, help="How many are active at a token, on average.")
    parser.add_argument("--max_tokens", type=positive, default=50_000, help="How much of the text is read.")
    parser.add_argument("--steps", type=positive, default=1500, help="Updates, of 512 tokens each.")
    parser.add_argument("--seed", type=int, default=0, help="For the first weights and the batches.")
    parser.add_argument("--architecture", choices=ARCHITECTURES, default="topk", help="One of sae-lens's.")
    parser.add_argument("--cache_dir", help="Keep the activations here, to resume or to try other settings.")
    add_file_flags(parser)
    add_device_flags(parser)
    return parser.parse_args(argv)
