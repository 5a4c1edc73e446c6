"""Make a steering vector from about 100 sentences of one language."""

import argparse
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from acros.loading import load_model
from acros_common.cli.options import add_device_flags, add_file_flags, file_options, positive
from acros_common.cli.parser import Parser
from acros_common.data import read_texts
from acros_common.languages import language_code
from langfir import discover, load_sae
from langfir.methods.contrast import check_contrast
from langfir.vector.file_format import file_name


def main(argv: Sequence[str]) -> None:
    flags = _parser().parse_args(argv)
    _check_output(flags)
    sentences = read_texts(flags.data, **file_options(flags))
    contrast = read_texts(flags.contrast, **file_options(flags)) if flags.contrast else None
    if contrast is not None:
        check_contrast(islice(sentences, flags.max_sentences), islice(contrast, flags.max_sentences), "--contrast")
    sae = load_sae(flags.sae, flags.sae_id, flags.layer) if flags.sae else None

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    vector = discover(
        model,
        tokenizer,
        sentences,
        flags.language,
        sae,
        flags.layer,
        flags.scale,
        relative_scale=flags.relative_scale,
        contrast=contrast,
        threshold=flags.threshold,
        top_k=flags.top_k,
        max_sentences=flags.max_sentences,
        seed=flags.seed,
    )
    path = vector.save_pretrained(flags.output_dir)
    print(f"{vector}\nsaved to {path}")
    if flags.push_to_hub:
        url = vector.push_to_hub(flags.push_to_hub)
        print(f"pushed: {url}")


def _check_output(flags: argparse.Namespace) -> None:
    path = Path(flags.output_dir, file_name(language_code(flags.language)))
    if path.parent.is_file():
        raise NotADirectoryError(f"{path.parent} is a file; give a folder")
    if path.exists() and not flags.overwrite:
        raise FileExistsError(f"{path} exists; give another --output_dir, or --overwrite")


def _parser() -> Parser:
    parser = Parser(prog="langfir discover", description=__doc__)
    parser.add_argument("--model", required=True, help="A decoder's Hub id or folder.")
    parser.add_argument("--data", required=True, help="A file with a sentence a line, a table, or a Hub dataset.")
    parser.add_argument("--language", required=True, help="Such as de, deu or deu_Latn.")
    parser.add_argument("--output_dir", default="vectors", help="The vector is added to this folder.")
    parser.add_argument("--overwrite", action="store_true", help="Replace the folder's vector for this language.")
    parser.add_argument("--push_to_hub", metavar="REPO", help="Also add it to this Hub repository.")
    parser.add_argument("--sae", help="An SAE's folder, Hub repository or sae-lens release; by default none.")
    parser.add_argument("--sae_id", help="Its id in the release, or its subfolder.")
    parser.add_argument("--contrast", help="Sentences to steer away from, in place of random tokens (DiffMean).")
    parser.add_argument("--layer", type=int, help="Steer this block's output; by default the layer is chosen.")
    parser.add_argument("--scale", type=float, help="The added vector's length; by default it is chosen.")
    parser.add_argument("--relative_scale", type=float, help="That length as a share of the residual norm.")
    parser.add_argument("--threshold", type=float, default=0.8, help="How often a feature must be active.")
    parser.add_argument("--top_k", type=positive, default=100, help="The most features in the direction.")
    parser.add_argument("--max_sentences", type=positive, default=100, help="How many sentences are used.")
    parser.add_argument("--seed", type=int, default=0, help="For the random tokens and the held-out sentences.")
    add_file_flags(parser)
    add_device_flags(parser)
    return parser
