"""The flags that LangFIR's commands share, most of them about a saved vector, and `langfir push`."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from acros_common.cli.flags import MODEL, PRIVATE, REPO, Flag, Parser, finite, json_object
from acros_common.hub import is_hub_id, repo_files
from acros_common.language_id import DEFAULT_IDENTIFIER
from acros_common.languages import language_code
from langfir import LanguageGuard, SteeringVector
from langfir.guard.language_guard import FILE as GUARD_FILE
from langfir.vector.file_format import file_name

AUTO = "auto"
#: Which saved vector is meant.
VECTOR_FLAGS = (
    Flag("--vectors", "A folder, file or Hub repository of vectors, or of a guard.", default="vectors"),
    Flag("--language", "One language, if there are several. A guard follows the user, as with auto."),
)
OWN_MODEL = MODEL.but("By default, the one that the vector was made for.")
STRENGTH = Flag("--strength", "Multiplies the steering; 1 leaves it as it was saved.", type=finite, default=1.0)
KEEP_CODE = Flag("--keep_code", "Leave fenced code and the keys of JSON unsteered.", action="store_true")
CHAT_TEMPLATE_KWARGS = Flag(
    "--chat_template_kwargs", """Such as '{"enable_thinking": false}'.""", type=json_object, metavar="JSON"
)
SAE_ID = Flag("--sae_id", "The SAE's id in a release, or its subfolder; {layer} is filled in.")
THRESHOLD = Flag("--threshold", "How often a feature must be active.", type=float, default=0.8)
LANGUAGE_ID = Flag(
    "--language_id", "A fastText model's file or Hub id, such as lid.176.ftz.", default=DEFAULT_IDENTIFIER
)


def load_steering(flags: argparse.Namespace) -> LanguageGuard | SteeringVector:
    """Return the guard or the vector that `--vectors` and `--language` name."""
    path = Path(flags.vectors).expanduser()
    if path.exists():
        files = [file.name for file in path.iterdir()] if path.is_dir() else [path.name]
    else:
        files = repo_files(flags.vectors) if is_hub_id(flags.vectors, file_suffixes=(".safetensors",)) else []
    follows_the_user = flags.language == AUTO or (flags.language is None and GUARD_FILE in files)
    if follows_the_user:
        return LanguageGuard.from_pretrained(flags.vectors)
    if GUARD_FILE in files and file_name(language_code(flags.language)) not in files:
        return LanguageGuard.from_pretrained(flags.vectors).vector(flags.language)
    return SteeringVector.from_pretrained(flags.vectors, flags.language)


def hub_model_of(vector: LanguageGuard | SteeringVector) -> str:
    """Return the Hub id of the model that `vector` was made for."""
    if vector.base_model is None or not is_hub_id(vector.base_model):
        raise ValueError("the vector names no model on the Hub; give --model")
    return vector.base_model


PUSH_FLAGS = (
    REPO,
    *VECTOR_FLAGS,
    PRIVATE,
    Flag("--overwrite", "Replace this language's vector for another model.", action="store_true"),
)


def push(argv: Sequence[str]) -> None:
    """Push a saved guard, or add a saved vector to a Hub repository, keeping the languages that are there."""
    flags = Parser("langfir push", push.__doc__, PUSH_FLAGS).parse_args(argv)
    vector = load_steering(flags)
    url = vector.push_to_hub(flags.repo, private=flags.private or None, overwrite=flags.overwrite)
    print(f"pushed: {url}")


def push_saved(saved: LanguageGuard | SteeringVector, file: Path, repo: str, overwrite: bool) -> None:
    """Push what has just been saved to `file`. Making it again would be refused, so a failure names another way."""
    try:
        print(f"pushed: {saved.push_to_hub(repo, overwrite=overwrite)}")
    except FileExistsError:
        raise
    except OSError as error:
        raise OSError(f"{error} with `{push_command(repo, file)}`") from error


def push_command(repo: str, vector_file: Path) -> str:
    """Return the command line that pushes `vector_file`."""
    return shlex.join(["langfir", "push", repo, "--vectors", str(vector_file.absolute())])
