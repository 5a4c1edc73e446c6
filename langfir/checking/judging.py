"""Judge answers for their language, their form and their meaning."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields

from acros_common.json_types import JsonObject
from acros_common.language_id import DEFAULT_IDENTIFIER, LanguageIdentifier
from acros_common.languages import language_code
from acros_common.repetition import repetition
from acros_common.results import Result
from langfir.checking.first_word import opens_with_foreign_word
from langfir.checking.judges import (
    DEFAULT_ENCODER,
    EncoderSource,
    IdentifierSource,
    SentenceEncoder,
    encoder_name,
    load_encoder,
    load_identifier,
    long_lines,
    without_code,
)
from langfir.vector.generation import Completion

TASK = "language-check"
LINE_CONFIDENCE = 0.3  # The Language Confusion Benchmark's, for its line-level pass rate.
LOOP_NGRAM = 4
MAX_REPETITION = 0.3
MIN_COSINE = 0.5


@dataclass(frozen=True)
class Verdict:
    """What the judges say of one answer. Fenced code is left out of the first three.

    Attributes:
        in_language: the whole answer is in the language.
        lines: so is each line of five or more words; None if there is no such line.
        first_word: the answer is in the language, and does not open with a word of another.
        ends: the model ended it before the limit on tokens.
        loops: more than 0.3 of its token 4-grams repeat an earlier one.
        keeps_meaning: its cosine to the unsteered answer is above 0.5.
        usable: it is in the language, does not loop, and keeps its meaning.
    """

    in_language: bool
    lines: bool | None
    first_word: bool
    ends: bool
    loops: bool
    keeps_meaning: bool
    usable: bool


def judge(
    prompts: Sequence[str],
    answers: Mapping[str, Sequence[Completion]],
    unsteered: Sequence[Completion],
    language: str,
    *,
    language_id: IdentifierSource = DEFAULT_IDENTIFIER,
    similarity_model: EncoderSource = DEFAULT_ENCODER,
) -> Result:
    """Return, for each way of answering, the share of its answers for which each field of `Verdict` holds.

    Args:
        answers: for each way, under any name, one answer a prompt.
        unsteered: the answers whose meaning the others should keep.
        language_id: a fastText model's file or Hub id, or what `load_identifier` returns.
        similarity_model: a sentence encoder's folder or Hub id, or a loaded one.

    Example:
        >>> unsteered = answer(model, tokenizer, prompts)
        >>> steered = answer(model, tokenizer, prompts, german)
        >>> judge(prompts, {"vector": steered}, unsteered, "de").metrics["vector"]["usable"]
    """
    language = language_code(language)
    _check_one_a_prompt(prompts, [unsteered, *answers.values()])
    identifier = load_identifier(language_id)
    encoder = load_encoder(similarity_model)

    rows: list[JsonObject] = [
        {"id": index, "prompt": prompt, "answers": {}, "scores": {}} for index, prompt in enumerate(prompts)
    ]
    metrics = {}
    for way, completions in answers.items():
        cosines = _cosines(encoder, completions, unsteered)
        verdicts = []
        for row, prompt, completion, cosine in zip(rows, prompts, completions, cosines, strict=True):
            verdict = _verdict(prompt, completion, cosine, language, identifier)
            _add_to_row(row, way, completion, verdict)
            verdicts.append(verdict)
        metrics[way] = _shares(verdicts)
    settings = {
        "language": language,
        "items": len(rows),
        "language_id": identifier.source,
        "similarity_model": encoder_name(encoder),
    }
    return Result(TASK, metrics, rows, settings)


def _check_one_a_prompt(prompts: Sequence[str], lists_of_answers: Sequence[Sequence[Completion]]) -> None:
    if not prompts:
        raise ValueError("there are no prompts; give at least one")
    for completions in lists_of_answers:
        if len(completions) != len(prompts):
            raise ValueError(f"{len(completions)} answers for {len(prompts)} prompts; give one a prompt, in each way")


def _cosines(encoder: SentenceEncoder, first: Sequence[Completion], second: Sequence[Completion]) -> list[float]:
    """Return the cosine between the sentence embeddings of each pair of answers."""
    first_vectors = encoder.encode([completion.text for completion in first], normalize_embeddings=True)
    second_vectors = encoder.encode([completion.text for completion in second], normalize_embeddings=True)
    return (first_vectors * second_vectors).sum(-1).tolist()


def _verdict(
    prompt: str, completion: Completion, cosine: float, language: str, identifier: LanguageIdentifier
) -> Verdict:
    prose = without_code(completion.text)
    in_language = identifier.is_in(prose, language)
    lines_in_language = [identifier.is_in(line, language, LINE_CONFIDENCE) for line in long_lines(prose)]
    loops = repetition(completion.tokens, LOOP_NGRAM) > MAX_REPETITION
    keeps_meaning = cosine > MIN_COSINE
    return Verdict(
        in_language=in_language,
        lines=all(lines_in_language) if lines_in_language else None,
        first_word=in_language and not opens_with_foreign_word(prose, prompt, language, identifier),
        ends=completion.ended,
        loops=loops,
        keeps_meaning=keeps_meaning,
        usable=in_language and not loops and keeps_meaning,
    )


def _add_to_row(row: JsonObject, way: str, completion: Completion, verdict: Verdict) -> None:
    scores = asdict(verdict)
    lines = scores.pop("lines")  # A paired test needs a score in every row, and this one may be None.
    row["answers"][way] = {"text": completion.text, "tokens": len(completion.tokens), "lines": lines}
    row["scores"].update({f"{way}/{name}": int(holds) for name, holds in scores.items()})


def _shares(verdicts: Sequence[Verdict]) -> JsonObject:
    """Return the share of the verdicts in which each field holds, among those in which it is not None."""
    shares = {}
    for field in fields(Verdict):
        values = [getattr(verdict, field.name) for verdict in verdicts]
        defined = [value for value in values if value is not None]
        shares[field.name] = statistics.fmean(defined) if defined else None
    return shares
