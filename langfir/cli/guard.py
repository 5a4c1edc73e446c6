"""Make a guard that keeps a chat model in its user's language. It needs no data of yours."""

from collections.abc import Sequence
from pathlib import Path

from acros.loading import load_model
from acros_common.cli.files import announced, check_not_read, file_options
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, MODEL, Flag, Parser
from acros_common.data import read_texts
from langfir.cli.vectors import CHAT_TEMPLATE_KWARGS, push_saved
from langfir.guard.language_guard import FILE, discover_guard, guard_kind, guard_sentences
from storage_acros import Kind, check_folder

FLAGS = (
    MODEL.but("A chat model's Hub id or folder.", required=True),
    Flag("--output_dir", "Where the guard is saved.", default="guard"),
    Flag("--languages", "Some of the 16 built-in ones; by default all.", nargs="+", metavar="CODE"),
    Flag(
        "--sentences",
        "20 sentences or more of a further language or variety. Repeat it for more.",
        nargs=2,
        action="append",
        metavar=("CODE", "FILE"),
    ),
    Flag("--overwrite", "Replace the folder's guard.", action="store_true"),
    Flag("--push_to_hub", "Also push it to this Hub repository.", metavar="REPO"),
    CHAT_TEMPLATE_KWARGS,
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)


def main(argv: Sequence[str]) -> None:
    """Run `langfir guard`."""
    flags = Parser("langfir guard", __doc__, FLAGS).parse_args(argv)
    files = dict(flags.sentences or ())
    check_not_read(Path(flags.output_dir, FILE), *files.values())
    kind = guard_kind(None) if flags.overwrite else Kind(remedy="give another --output_dir, or --overwrite")
    check_folder(flags.output_dir, kind, [FILE])
    sentences = {code: announced(read_texts(file, **file_options(flags))) for code, file in files.items()}
    guard_sentences(flags.languages, sentences)  # It refuses now what would be refused once the model had loaded.

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    guard = discover_guard(
        model, tokenizer, flags.languages, sentences, chat_template_kwargs=flags.chat_template_kwargs
    )
    path = guard.save_pretrained(flags.output_dir, flags.overwrite)
    print(f"{guard}\nsaved to {path}")
    if flags.push_to_hub:
        push_saved(guard, path, flags.push_to_hub, flags.overwrite)
