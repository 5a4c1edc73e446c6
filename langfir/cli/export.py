"""Write a vector for a serving engine: as a llama.cpp control vector, a LoRA adapter or a whole model."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from acros.loading import load_model
from acros_common.cli.options import add_device_flags, add_file_flags, announced, check_not_read, file_options, positive
from acros_common.cli.parser import Parser
from langfir import SteeringVector
from langfir.activations.identity import name_of
from langfir.checking import read_prompts
from langfir.cli.generate import hub_model_of
from langfir.serving.exporting import check_export, export_lora, export_merged
from langfir.serving.fitting import RANK, choose_prompts
from langfir.vector.export import export_gguf


def main(argv: Sequence[str]) -> None:
    """Run `langfir export`."""
    flags = _parser().parse_args(argv)
    if flags.gguf_model and flags.format != "lora":
        raise ValueError("--gguf_model is for a LoRA adapter; add --format lora")
    vector = SteeringVector.from_pretrained(flags.vectors, flags.language)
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

    options = {"rank": flags.rank, "strength": flags.strength}
    if flags.format == "lora":
        fidelity = export_lora(model, tokenizer, vector, folder, prompts, gguf_model=flags.gguf_model, **options)
    else:
        fidelity = export_merged(model, tokenizer, vector, folder, prompts, **options)
    print(f"{fidelity}\nsaved to {folder}")


def _parser() -> Parser:
    parser = Parser(prog="langfir export", description=__doc__)
    parser.add_argument("--format", choices=("gguf", "lora", "merged"), default="gguf", help="gguf only adds.")
    parser.add_argument("--vectors", default="vectors", help="A folder, file or Hub repository of vectors.")
    parser.add_argument("--language", help="Needed if there are several.")
    parser.add_argument("--output", help="By default LANGUAGE.gguf, or the folder LANGUAGE-FORMAT.")
    parser.add_argument("--strength", type=float, default=1.0, help="Scales the vector's effect.")
    parser.add_argument("--model", help="By default, the one that the vector was made for.")
    parser.add_argument("--same_model", action="store_true", help="--model is that model under another name.")
    parser.add_argument("--prompts", metavar="FILE", help="Prompts like your users', to fit on.")
    parser.add_argument("--rank", type=positive, default=RANK, help="The adapter's rank.")
    parser.add_argument("--gguf_model", metavar="FILE", help="The model's GGUF file: also write adapter.gguf for it.")
    add_file_flags(parser)
    add_device_flags(parser)
    return parser
