"""Put a guard or a vector into weights that a serving engine loads. Given only --model, it makes the guard first."""

import argparse
import dataclasses
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from acros.loading import load_model
from acros_common.cli.files import check_not_read, file_options
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, Flag, Parser, positive
from acros_common.extras import require
from acros_common.languages import language_code
from langfir import LanguageGuard, SteeringVector, discover_guard
from langfir.checking import read_chats
from langfir.checking.report import summary
from langfir.clamp.contrast import EMBEDDED_LANGUAGES
from langfir.cli.vectors import (
    AUTO,
    CHAT_TEMPLATE_KWARGS,
    OWN_MODEL,
    STRENGTH,
    VECTOR_FLAGS,
    hub_model_of,
    load_steering,
)
from langfir.serving import export_lora, export_merged, export_ollama
from langfir.serving.distillation import EXAMPLES, RANK
from langfir.serving.gguf_files import export_gguf
from langfir.serving.ollama import NO_TOOLS
from storage_acros import NEW_FOLDER, check_folder

VECTORS, LANGUAGE = VECTOR_FLAGS
FLAGS = (
    Flag(
        "--format",
        "By default lora, and for a vector that only adds, gguf: a control vector.",
        choices=("lora", "merged", "ollama", "gguf"),
    ),
    VECTORS.but("A guard or vectors. By default the folder vectors, or else a guard that is made now.", default=None),
    LANGUAGE.but("auto answers in each user's language, and is a guard's default. A code fixes the language."),
    Flag("--output", "By default the folder LANGUAGE-FORMAT, or LANGUAGE.gguf."),
    OWN_MODEL,
    Flag("--same_model", "--model is that model under another name.", action="store_true"),
    Flag("--gguf_model", "The model's GGUF file, for ollama. With lora, also write adapter.gguf.", metavar="FILE"),
    Flag("--prompts", "Chats like your users', to train on beside the built-in ones.", metavar="FILE"),
    Flag("--examples", "How many chats the adapter is trained on.", type=positive, default=EXAMPLES),
    Flag("--rank", "The adapter's rank.", type=positive, default=RANK),
    STRENGTH,
    Flag("--every_token", "Steer every token, code too, and do not follow the guard.", action="store_true"),
    CHAT_TEMPLATE_KWARGS,
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)
WHERE_GGUF_COMES_FROM = "download it from the model's publisher, or make it with llama.cpp's convert_hf_to_gguf.py"


def main(argv: Sequence[str]) -> None:
    """Run `langfir export`."""
    flags = Parser("langfir export", __doc__, FLAGS).parse_args(argv)
    has_saved_one = flags.vectors or not flags.model or (Path("vectors").exists() and flags.language != AUTO)
    flags.vectors = flags.vectors or "vectors"
    vector = load_steering(flags) if has_saved_one else None
    flags.format = flags.format or _fitting_format(vector, flags)
    if flags.format == "gguf":
        _export_control_vector(vector, flags)
    else:
        _export_weights(vector, flags)


def _fitting_format(vector: LanguageGuard | SteeringVector | None, flags: argparse.Namespace) -> str:
    only_adds = isinstance(vector, SteeringVector) and vector.operator == "add" and vector.layer > 0
    names_a_file = (flags.output or "").lower().endswith(".gguf")
    return "gguf" if names_a_file or (only_adds and not flags.output and not _trains(flags)) else "lora"


def _trains(flags: argparse.Namespace) -> bool:
    return bool(flags.prompts or flags.gguf_model or flags.rank != RANK or flags.examples != EXAMPLES)


def _export_control_vector(vector: LanguageGuard | SteeringVector | None, flags: argparse.Namespace) -> None:
    if not isinstance(vector, SteeringVector):
        raise ValueError("a control vector cannot hold a guard; use --format lora or ollama, and a folder as --output")
    if _trains(flags):
        raise ValueError(
            "--prompts, --examples, --rank and --gguf_model are for weights; add --format lora, or drop them"
        )
    path = flags.output or f"{vector.language}.gguf"
    if not path.lower().endswith(".gguf"):
        raise ValueError(f"--output {path}; give a name that ends in .gguf")
    export_gguf(dataclasses.replace(vector, scale=flags.strength * vector.scale), path)
    print(f"saved to {path}; use it with: llama-cli -m MODEL.gguf --control-vector {shlex.quote(path)}")


def _export_weights(vector: LanguageGuard | SteeringVector | None, flags: argparse.Namespace) -> None:
    language = _language(vector, flags)
    folder = flags.output or f"{language}-{flags.format}"
    _check_format(flags)
    check_folder(folder, NEW_FOLDER)
    check_not_read(Path(folder, "config.json"), flags.prompts)
    chats = read_chats(flags.prompts, **file_options(flags)) if flags.prompts else None
    if chats:
        print(summary(chats), flush=True)

    name = flags.model if flags.model or vector is None else hub_model_of(vector)
    model, tokenizer = load_model(name, flags.dtype, flags.device)
    if vector is None:
        guard = discover_guard(model, tokenizer, chat_template_kwargs=flags.chat_template_kwargs)
        vector = guard if language == AUTO else guard.vector(language)
    keys = ("rank", "examples", "strength", "same_model", "chat_template_kwargs")
    options = {key: getattr(flags, key) for key in keys} | {"guard": False if flags.every_token else None}
    options |= {"gguf_model": flags.gguf_model} if flags.gguf_model else {}
    exports: dict[str, Callable[..., object]] = {"lora": export_lora, "merged": export_merged, "ollama": export_ollama}
    print(f"{exports[flags.format](model, tokenizer, vector, folder, chats, **options)}\nsaved to {folder}")
    if flags.format == "ollama":
        modelfile = Path(folder, "Modelfile").expanduser()
        if NO_TOOLS in modelfile.read_text(encoding="utf-8"):
            print(NO_TOOLS.removeprefix("# "))
        print(f"next: ollama create my-model --file {shlex.quote(str(modelfile))}")


def _language(vector: LanguageGuard | SteeringVector | None, flags: argparse.Namespace) -> str:
    if vector is not None:
        return vector.language if isinstance(vector, SteeringVector) else AUTO
    if flags.language in (None, AUTO):
        return AUTO
    if language_code(flags.language) not in EMBEDDED_LANGUAGES:
        raise ValueError(
            f"{flags.language} is not built in; make a guard with `langfir guard --sentences`, for --vectors"
        )
    return language_code(flags.language)


def _check_format(flags: argparse.Namespace) -> None:
    """Refuse now what would be refused once the model had loaded."""
    if flags.format == "ollama" and not flags.gguf_model:
        raise ValueError(f"--format ollama needs the model's GGUF file as --gguf_model; {WHERE_GGUF_COMES_FROM}")
    if flags.format == "merged" and flags.gguf_model:
        raise ValueError("--format merged writes safetensors; for a merged GGUF file, use --format ollama")
    if flags.gguf_model and not Path(flags.gguf_model).expanduser().is_file():
        raise FileNotFoundError(f"no such file: {flags.gguf_model}; {WHERE_GGUF_COMES_FROM}")
    if flags.gguf_model:
        require("gguf", "gguf")
