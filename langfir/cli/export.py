"""Write a vector for a serving engine: as a llama.cpp control vector, a LoRA adapter or a whole model."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from acros.loading import load_model
from acros_common.cli.files import announced, check_not_read, file_options
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, Flag, Parser, positive
from langfir import SteeringVector
from langfir.activations.layers import name_of
from langfir.checking import read_prompts
from langfir.cli.vectors import CHAT_TEMPLATE_KWARGS, OWN_MODEL, STRENGTH, VECTOR_FLAGS, hub_model_of, load_steering
from langfir.serving.exporting import check_export, export_lora, export_merged
from langfir.serving.fitting import RANK, choose_prompts
from langfir.serving.gguf_files import export_gguf

FLAGS = (
    Flag("--format", "gguf only adds.", choices=("gguf", "lora", "merged"), default="gguf"),
    *VECTOR_FLAGS,
    Flag("--output", "By default LANGUAGE.gguf, or the folder LANGUAGE-FORMAT."),
    STRENGTH,
    OWN_MODEL,
    Flag("--same_model", "--model is that model under another name.", action="store_true"),
    Flag("--prompts", "Prompts like your users', to fit on.", metavar="FILE"),
    Flag("--rank", "The adapter's rank.", type=positive, default=RANK),
    Flag("--gguf_model", "The model's GGUF file: also write adapter.gguf for it.", metavar="FILE"),
    CHAT_TEMPLATE_KWARGS,
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)


def main(argv: Sequence[str]) -> None:
    """Run `langfir export`."""
    flags = Parser("langfir export", __doc__, FLAGS).parse_args(argv)
    if flags.gguf_model and flags.format != "lora":
        raise ValueError("--gguf_model is for a LoRA adapter; add --format lora")
    vector = load_steering(flags)
    if not isinstance(vector, SteeringVector):
        raise ValueError(f"an export holds one language; give --language, one of {', '.join(vector.languages)}")
    if flags.format == "gguf":
        _export_control_vector(vector, flags)
    else:
        _export_weights(vector, flags)


def _export_control_vector(vector: SteeringVector, flags: argparse.Namespace) -> None:
    if flags.prompts or flags.rank != RANK:
        raise ValueError("--prompts and --rank are for fitting weights; add --format lora or merged, or drop them")
    path = flags.output or f"{vector.language}.gguf"
    if not path.lower().endswith(".gguf"):
        raise ValueError(f"--output {path}; give a name that ends in .gguf")
    export_gguf(dataclasses.replace(vector, scale=flags.strength * vector.scale), path)
    print(f"saved to {path}; use it with: llama-cli -m MODEL.gguf --control-vector {path}")


def _export_weights(vector: SteeringVector, flags: argparse.Namespace) -> None:
    folder = flags.output or f"{vector.language}-{flags.format}"
    check_export(vector, folder)
    check_not_read(Path(folder, "config.json"), flags.prompts)
    prompts = choose_prompts(announced(read_prompts(flags.prompts, **file_options(flags)))) if flags.prompts else None
    model, tokenizer = load_model(flags.model or hub_model_of(vector), flags.dtype, flags.device)
    if flags.same_model:
        vector = dataclasses.replace(vector, base_model=name_of(model))

    options = {"rank": flags.rank, "strength": flags.strength, "chat_template_kwargs": flags.chat_template_kwargs}
    if flags.format == "lora":
        fidelity = export_lora(model, tokenizer, vector, folder, prompts, gguf_model=flags.gguf_model, **options)
    else:
        fidelity = export_merged(model, tokenizer, vector, folder, prompts, **options)
    print(f"{fidelity}\nsaved to {folder}")
