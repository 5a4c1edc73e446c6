"""The flags that LangFIR's commands share, most of them about a saved vector, and `langfir push`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from acros_common.cli.flags import MODEL, PRIVATE, REPO, Flag, Parser, finite, json_object
from acros_common.hub import is_hub_id
from acros_common.language_id import DEFAULT_IDENTIFIER
from langfir import SteeringVector

#: Which saved vector is meant.
VECTOR_FLAGS = (
    Flag("--vectors", "A folder, file or Hub repository of vectors.", default="vectors"),
    Flag("--language", "Needed if there are several."),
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


def hub_model_of(vector: SteeringVector) -> str:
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
    """Add a saved steering vector to a Hub repository, keeping the languages that are there."""
    flags = Parser("langfir push", push.__doc__, PUSH_FLAGS).parse_args(argv)
    vector = SteeringVector.from_pretrained(flags.vectors, flags.language)
    url = vector.push_to_hub(flags.repo, private=flags.private or None, overwrite=flags.overwrite)
    print(f"pushed: {url}")


def push_command(repo: str, vector_file: Path) -> str:
    """Return the command line that pushes `vector_file`."""
    return shlex.join(["langfir", "push", repo, "--vectors", str(vector_file.absolute())])
