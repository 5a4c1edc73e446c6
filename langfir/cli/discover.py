"""Make a steering vector from about 100 sentences of one language."""

import argparse
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from acros.loading import load_model
from acros_common.cli.files import announced, check_not_read, file_options
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, MODEL, SEED, Flag, Parser, positive
from acros_common.data import read_texts
from acros_common.language_checks import check_code, check_language
from acros_common.languages import language_code
from langfir import discover, load_sae
from langfir.clamp.contrast import Contrast, other_languages
from langfir.clamp.discovery import check_enough
from langfir.cli.vectors import CHAT_TEMPLATE_KWARGS, SAE_ID, THRESHOLD, push_command, push_saved
from langfir.discovery.discovering import DISCOVERY_METHODS, choose_method
from langfir.methods.making import check_contrast
from langfir.vector.file_format import file_name
from langfir.vector.storage import check_room

FLAGS = (
    MODEL.but(required=True),
    Flag("--data", "A file with a sentence a line, a table, or a Hub dataset.", required=True),
    Flag("--language", "Such as de, deu or deu_Latn.", required=True),
    Flag("--method", "By default clamp for a chat model, and else a vector that adds.", choices=DISCOVERY_METHODS),
    Flag("--output_dir", "The vector is added to this folder.", default="vectors"),
    Flag("--overwrite", "Replace the folder's vector for this language.", action="store_true"),
    Flag("--push_to_hub", "Also add it to this Hub repository.", metavar="REPO"),
    Flag("--sae", "An SAE's folder, Hub repository or sae-lens release; by default none."),
    SAE_ID,
    Flag("--contrast", "Sentences to steer away from, in place of random tokens (DiffMean)."),
    Flag(
        "--contrast_language",
        "clamp: a language to steer away from. Repeat it for more.",
        nargs=2,
        action="append",
        metavar=("CODE", "FILE"),
    ),
    Flag("--extend_contrast", "clamp: keep the embedded languages too.", action="store_true"),
    Flag("--layer", "Steer this block's output; by default the layer is chosen.", type=int),
    Flag("--scale", "The added vector's length; by default it is chosen.", type=float),
    Flag("--relative_scale", "That length as a share of the residual norm.", type=float),
    THRESHOLD,
    Flag("--top_k", "The most features in the direction.", type=positive, default=100),
    Flag("--max_sentences", "How many sentences are used.", type=positive, default=100),
    SEED.but("For the random tokens and the held-out sentences."),
    CHAT_TEMPLATE_KWARGS,
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)


def main(argv: Sequence[str]) -> None:
    """Run `langfir discover`."""
    flags = Parser("langfir discover", __doc__, FLAGS).parse_args(argv)
    check_code(flags.language)
    _check_output(flags)
    sentences = list(islice(announced(read_texts(flags.data, **file_options(flags))), flags.max_sentences))
    contrast = _contrast(flags)
    _check_inputs(flags, sentences, contrast)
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
        method=flags.method,
        relative_scale=flags.relative_scale,
        contrast=contrast,
        extend_contrast=flags.extend_contrast,
        threshold=flags.threshold,
        top_k=flags.top_k,
        max_sentences=flags.max_sentences,
        seed=flags.seed,
        chat_template_kwargs=flags.chat_template_kwargs,
    )
    _check_output(flags)  # Another run may have finished since.
    path = vector.save_pretrained(flags.output_dir, flags.overwrite)
    print(f"{vector}\nsaved to {path}")
    if flags.push_to_hub:
        push_saved(vector, path, flags.push_to_hub, flags.overwrite)


def _contrast(flags: argparse.Namespace) -> Contrast | None:
    if flags.contrast and flags.contrast_language:
        raise ValueError("--contrast and --contrast_language are both given; name each file with --contrast_language")
    if flags.contrast_language:
        return {code: announced(read_texts(path, **file_options(flags))) for code, path in flags.contrast_language}
    return announced(read_texts(flags.contrast, **file_options(flags))) if flags.contrast else None


def _check_inputs(flags: argparse.Namespace, sentences: list[str], contrast: Contrast | None) -> None:
    """Refuse now what `discover` would refuse only once the model had loaded."""
    if flags.sae_id and not flags.sae:
        raise ValueError("--sae_id names an SAE within --sae; give that too")
    by_language = bool(flags.contrast_language or flags.extend_contrast)  # Only a clamp takes these.
    method = choose_method(
        flags.method,
        flags.sae,
        contrast,
        flags.extend_contrast,
        flags.layer,
        flags.scale,
        flags.relative_scale,
        is_chat_model=by_language,
    )
    if method == "clamp":
        check_enough(sentences)
        other_languages(sentences, language_code(flags.language), contrast, flags.extend_contrast)
        return
    check_language(sentences, flags.language)
    if contrast is not None:
        check_contrast(sentences, islice(read_texts(contrast), flags.max_sentences), "--contrast")


def _check_output(flags: argparse.Namespace) -> None:
    path = Path(flags.output_dir, file_name(language_code(flags.language))).expanduser()
    check_not_read(path, flags.data, flags.contrast, *(file for _, file in flags.contrast_language or ()))
    check_room(path.parent, flags.language)
    if path.exists() and not flags.overwrite:
        refusal = f"{path} exists; give another --output_dir, or --overwrite"
        if flags.push_to_hub:
            refusal += f". To push it as it is, run `{push_command(flags.push_to_hub, path)}`"
        raise FileExistsError(refusal)
