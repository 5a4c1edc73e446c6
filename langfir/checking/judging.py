"""Give each answer a verdict, and gather the verdicts in a result."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace

from acros_common.json_types import JsonObject
from acros_common.language_id import DEFAULT_IDENTIFIER, LanguageIdentifier
from acros_common.languages import language_code
from acros_common.repetition import repetition
from acros_common.results import Result
from langfir.checking.chat_files import Chat
from langfir.checking.contents import holds_gold, keeps_code, keeps_copies, keeps_tool_calls
from langfir.checking.first_word import opens_with_foreign_word
from langfir.checking.judges import (
    EncoderSource,
    IdentifierSource,
    SentenceEncoder,
    encoder_name,
    load_encoder,
    load_identifier,
)
from langfir.checking.prose import is_in_language, lines_are_in_language
from langfir.guard.wanted import wanted_language
from langfir.vector.chats import Prompt, as_messages
from langfir.vector.generation import Completion
from langfir.vector.markup import split_thinking, without_markup

TASK = "language-check"
LOOP_NGRAM = 4
MAX_REPETITION = 0.3
MIN_COSINE = 0.5


@dataclass(frozen=True)
class Verdict:
    """What the judges say of one answer. A figure that does not apply to it is None.

    Attributes:
        in_language: its prose is in the language, or it has no prose. An empty answer fails.
        correct: it holds one of the chat's gold answers.
        language_and_correct: both of those hold.
        tool_calls: it makes the unsteered answer's calls, and they parse.
        code: its Python and JSON parse, where the unsteered answer's do.
        copied: it has what the unsteered answer copies from the prompt, and no near-miss of the prompt's text.
        no_prose: it has no prose to judge, as a tool call or a bare name has none.
        changed: it differs from the unsteered answer.
        lines: each line of five or more words is in the language.
        first_word: it is in the language, and does not open with a word of another.
        ends: the model ended it before the limit on tokens.
        loops: more than 0.3 of its token 4-grams repeat an earlier one.
        keeps_meaning: its cosine to the unsteered answer is above 0.5. It needs a sentence encoder.
        usable: it is in the language, does not loop, and keeps its meaning if that is judged.
    """

    in_language: bool | None = None
    correct: bool | None = None
    language_and_correct: bool | None = None
    tool_calls: bool | None = None
    code: bool | None = None
    copied: bool | None = None
    no_prose: bool | None = None
    changed: bool | None = None
    lines: bool | None = None
    first_word: bool | None = None
    ends: bool | None = None
    loops: bool | None = None
    keeps_meaning: bool | None = None
    usable: bool | None = None


FIGURES = tuple(field.name for field in fields(Verdict))


def judge(
    prompts: Sequence[Prompt | Chat],
    answers: Mapping[str, Sequence[Completion]],
    unsteered: Sequence[Completion],
    language: str | None = None,
    *,
    language_id: IdentifierSource = DEFAULT_IDENTIFIER,
    similarity_model: EncoderSource | None = None,
) -> Result:
    """Return, for each way of answering, the share of its answers for which each field of `Verdict` holds.

    A share is of the answers that its figure applies to, which `settings["counts"]` counts. In the rows, a figure that
    does not apply scores 1, so that a paired test has a score for every chat.

    Args:
        prompts: each is a string, a list of messages, or a chat from `read_chats`.
        answers: for each way, under any name, one answer a prompt.
        unsteered: the answers whose tool calls, code and copied text the others should keep.
        language: that of the answers, where a chat gives none. By default the user's own, or the one they ask for.
        language_id: a fastText model's file or Hub id, or what `load_identifier` returns.
        similarity_model: a sentence encoder's folder or Hub id, or a loaded one, to judge `keeps_meaning` too.

    Example:
        >>> unsteered = answer(model, tokenizer, chats)
        >>> guarded = answer(model, tokenizer, chats, guard)
        >>> judge(chats, {"guard": guarded}, unsteered).metrics["guard"]["in_language"]
    """
    chats = as_chats(prompts)
    _check_one_a_chat(chats, [unsteered, *answers.values()])
    language = language and language_code(language)
    identifier = load_identifier(language_id)
    encoder = None if similarity_model is None else load_encoder(similarity_model)

    languages = [_expected_language(chat, language, identifier) for chat in chats]
    verdicts = {}
    for way, completions in answers.items():
        meanings = _keep_meaning(encoder, completions, unsteered)
        cases = zip(chats, languages, completions, unsteered, meanings, strict=True)
        verdicts[way] = [_verdict(*case, identifier) for case in cases]

    counts = {way: _counts(of_way) for way, of_way in verdicts.items()}
    metrics = {way: _shares(of_way, counts[way]) for way, of_way in verdicts.items()}
    scored = [figure for figure in FIGURES if any(of_way[figure] for of_way in counts.values())]
    rows: list[JsonObject] = []
    for index, chat in enumerate(chats):
        row = {"id": index, "prompt": last_user_turn(chat), "language": languages[index], "answers": {}, "scores": {}}
        for way, completions in answers.items():
            _add_to_row(row, way, completions[index], verdicts[way][index], scored)
        rows.append(row)
    settings = {
        "language": language,
        "items": len(rows),
        "counts": counts,
        "language_id": identifier.source,
        "similarity_model": None if encoder is None else encoder_name(encoder),
    }
    return Result(TASK, metrics, rows, settings)


def as_chats(prompts: Sequence[Prompt | Chat]) -> list[Chat]:
    """Return each of `prompts` as a chat."""
    if isinstance(prompts, str):
        raise ValueError("prompts is one string; give a list of strings")
    return [prompt if isinstance(prompt, Chat) else Chat(as_messages(prompt)) for prompt in prompts]


def last_user_turn(chat: Chat) -> str:
    """Return the text of the user's last message, which is empty if they wrote none."""
    return next(reversed(_user_turns(chat)), "")


def _user_turns(chat: Chat) -> list[str]:
    return [_text_of(message) for message in chat.messages if message["role"] == "user"]


def _text_of(message: JsonObject) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part if isinstance(part, str) else part.get("text", "") for part in content)


def _check_one_a_chat(chats: Sequence[Chat], lists_of_answers: Sequence[Sequence[Completion]]) -> None:
    if not chats:
        raise ValueError("there are no prompts; give at least one")
    for completions in lists_of_answers:
        if len(completions) != len(chats):
            raise ValueError(f"{len(completions)} answers for {len(chats)} prompts; give one a prompt, in each way")


def _expected_language(chat: Chat, language: str | None, identifier: LanguageIdentifier) -> str | None:
    if given := chat.language or language:
        return language_code(given)
    system = "\n".join(_text_of(message) for message in chat.messages if message["role"] == "system")
    wanted = wanted_language(_user_turns(chat), system)
    if wanted is None:
        return identifier.likeliest(last_user_turn(chat))
    return None if wanted.also else wanted.language  # In a translation, say, several languages are right.


def _keep_meaning(
    encoder: SentenceEncoder | None, completions: Sequence[Completion], unsteered: Sequence[Completion]
) -> list[bool | None]:
    if encoder is None:
        return [None] * len(completions)
    first = encoder.encode([_after_thinking(completion) for completion in completions], normalize_embeddings=True)
    second = encoder.encode([_after_thinking(completion) for completion in unsteered], normalize_embeddings=True)
    return ((first * second).sum(-1) > MIN_COSINE).tolist()


def _after_thinking(completion: Completion) -> str:
    _, text = split_thinking(completion.text)
    return (text or "").strip()


def _verdict(
    chat: Chat,
    language: str | None,
    completion: Completion,
    unsteered: Completion,
    keeps_meaning: bool | None,
    identifier: LanguageIdentifier,
) -> Verdict:
    text, plain = _after_thinking(completion), _after_thinking(unsteered)
    prompt = "\n".join(map(_text_of, chat.messages))
    verdict = Verdict(
        correct=holds_gold(text, chat.answers),
        tool_calls=keeps_tool_calls(text, plain),
        code=keeps_code(text, plain),
        copied=keeps_copies(text, plain, prompt, identifier),
        changed=completion.text != unsteered.text,
        ends=completion.ended,
        loops=repetition(completion.tokens, LOOP_NGRAM) > MAX_REPETITION,
        keeps_meaning=keeps_meaning,
    )
    if language is None:
        return verdict

    prose = without_markup(text)
    prose_in_language = is_in_language(prose, prompt, language, identifier) if text else False
    in_language = prose_in_language is not False
    opens_wrongly = prose_in_language and opens_with_foreign_word(prose, last_user_turn(chat), language, identifier)
    return replace(
        verdict,
        in_language=in_language,
        language_and_correct=verdict.correct and in_language,
        no_prose=prose_in_language is None,
        lines=lines_are_in_language(prose, language, identifier),
        first_word=in_language and not opens_wrongly,
        usable=in_language and not verdict.loops and keeps_meaning is not False,
    )


def _counts(verdicts: Sequence[Verdict]) -> dict[str, int]:
    """Return the number of verdicts that each figure applies to."""
    return {figure: sum(getattr(verdict, figure) is not None for verdict in verdicts) for figure in FIGURES}


def _shares(verdicts: Sequence[Verdict], counts: Mapping[str, int]) -> JsonObject:
    return {
        figure: sum(getattr(verdict, figure) is True for verdict in verdicts) / count if count else None
        for figure, count in counts.items()
    }


def _add_to_row(row: JsonObject, way: str, completion: Completion, verdict: Verdict, scored: Sequence[str]) -> None:
    holds = asdict(verdict)
    row["answers"][way] = {
        "text": completion.text,
        "tokens": len(completion.tokens),
        "corrections": [correction.kind for correction in completion.corrections if correction.succeeded],
        **holds,
    }
    row["scores"].update({f"{way}/{figure}": int(holds[figure] is not False) for figure in scored})
