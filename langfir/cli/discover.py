"""Make a steering vector from about 100 sentences of one language."""

from collections.abc import Sequence
from pathlib import Path

from acros.loading import load_model
from acros_common.cli.options import add_device_flags, add_file_flags, file_options, positive
from acros_common.cli.parser import Parser
from acros_common.data import read_texts
from acros_common.languages import language_code
from langfir import discover, load_sae


def main(argv: Sequence[str]) -> None:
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
    flags = parser.parse_args(argv)

    target = Path(flags.output_dir, f"{language_code(flags.language)}.safetensors")
    if target.parent.is_file():
        raise NotADirectoryError(f"{target.parent} is a file; give a folder")
    if target.exists() and not flags.overwrite:
        raise FileExistsError(f"{target} exists; give another --output_dir, or --overwrite")
    sentences = read_texts(flags.data, **file_options(flags))
    contrast = read_texts(flags.contrast, **file_options(flags)) if flags.contrast else None
    sae = load_sae(flags.sae, flags.sae_id, flags.layer) if flags.sae else None
    names = ("layer", "scale", "relative_scale", "threshold", "top_k", "max_sentences", "seed")
    vector = discover(
        *load_model(flags.model, flags.dtype, flags.device),
        sentences,
        flags.language,
        sae,
        contrast=contrast,
        **{n: getattr(flags, n) for n in names},
    )
    print(f"{vector}\nsaved to {vector.save_pretrained(flags.output_dir)}")
    if flags.push_to_hub:
        print(f"pushed: {vector.push_to_hub(flags.push_to_hub)}")
