"""The commands that look at a word in its sentence: `acros senses` and `acros steer`."""

from collections.abc import Sequence

from acros.edits.choosing import KL_BUDGET, choose_edit
from acros.edits.solver import SELECTORS
from acros.loading import load_model
from acros.senses import compare_senses, senses_table
from acros.senses.forms import find_in_each
from acros.senses.word_senses import SENSES_PAGE, senses_page
from acros.senses.words import find_word
from acros_common.cli.files import check_output
from acros_common.cli.flags import DEVICE_FLAGS, NEW_TOKENS, Flag, Parser, positive
from acros_common.models.batching import check_lengths
from acros_common.models.generation import generate_rows
from acros_common.models.tokenizing import decode_continuation, encode_texts
from storage_acros import write_text

MODEL = Flag("model", "A model's folder or Hub id.")
WORD = Flag("word", "The word, as it is written in the text.")
OCCURRENCE = Flag("--occurrence", "If it repeats: from 0, or -1 for the last.", type=int, default=0)

SENSES_FLAGS = (
    MODEL,
    WORD,
    Flag("texts", "One sentence, or several to see side by side.", nargs="+", metavar="text"),
    Flag("--top", "How many senses are printed.", type=positive, default=10),
    Flag("--neighbours", "Nearest words for each sense.", type=positive, default=6),
    Flag("--html", "Also write a page with every sense.", metavar="FILE"),
    OCCURRENCE,
    *DEVICE_FLAGS,
)


def senses(argv: Sequence[str]) -> None:
    """Show a word's senses: their shares in each sentence, and their nearest words."""
    flags = Parser("acros senses", senses.__doc__, SENSES_FLAGS).parse_args(argv)

    # Refuse bad input before the model is loaded.
    check_output(flags.html, SENSES_PAGE)
    find_in_each(flags.texts, flags.word, flags.occurrence)

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    contexts = compare_senses(model, tokenizer, flags.texts, flags.word, flags.occurrence, flags.neighbours)
    print(senses_table(contexts, flags.top))
    if flags.html:
        write_text(flags.html, senses_page(contexts), SENSES_PAGE)


def _index_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


STEER_FLAGS = (
    MODEL,
    WORD,
    Flag("prompt", "The text whose next word is steered."),
    Flag("--toward", "The wanted words; by default the model's own substitutes.", nargs="+"),
    Flag("--kl_budget", "How far the distribution may move, in nats.", type=float, default=KL_BUDGET),
    Flag("--senses", "all, best or one.", type=_index_or_name, default="all"),
    Flag("--boost", "The paper's edit instead: multiply one sense by this.", type=float),
    Flag("--selector", "Which sense is boosted.", choices=SELECTORS),
    NEW_TOKENS.but("The length of the continuations.", default=12),
    OCCURRENCE.but(default=-1),
    *DEVICE_FLAGS,
)


def steer(argv: Sequence[str]) -> None:
    """Edit a word's senses, and show which next words rise and fall."""
    flags = Parser("acros steer", steer.__doc__, STEER_FLAGS).parse_args(argv)
    find_word(flags.prompt, flags.word, flags.occurrence)  # Refuse a missing word before the model is loaded.

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    edit = choose_edit(
        model,
        tokenizer,
        flags.prompt,
        flags.word,
        toward=flags.toward,
        kl_budget=flags.kl_budget,
        senses=flags.senses,
        boost=flags.boost,
        selector=flags.selector,
        occurrence=flags.occurrence,
    )
    (prompt_ids,) = encode_texts(tokenizer, [flags.prompt])
    check_lengths(model, [prompt_ids], flags.max_new_tokens)

    def continuation() -> str:
        (row,) = generate_rows(model, tokenizer, [prompt_ids], max_new_tokens=flags.max_new_tokens)
        return decode_continuation(tokenizer, prompt_ids, row.tokens)

    print(f"{edit}\nbefore: {continuation()!r}")
    with edit.apply(model):
        print(f"after:  {continuation()!r}")
