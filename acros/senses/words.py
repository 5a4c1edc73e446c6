"""Find a word: among a text's characters, among its tokens, and in a tokenizer's vocabulary.

Only the last part is about English: which tokens are its words, and which words are forms of one.
"""

import functools
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import regex
from transformers import PreTrainedTokenizerBase

from acros_common.models.tokenizing import has_special_tokens

Span = tuple[int, int]  # the characters `text[start:end]`

# The letters of scripts without spaces between words, in which a word may start and end anywhere.
UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}]"
UNSPACED = regex.compile(UNSPACED_LETTER)
SPACED_LETTER = rf"(?:(?!{UNSPACED_LETTER})[\w\N{{SOFT HYPHEN}}])"
LETTER = rf"(?:(?!_){SPACED_LETTER})"
KATAKANA = r"[\p{Katakana}ー]"

# Korean writes these directly after a noun, up to three in a row.
KOREAN_PARTICLES = (
    "은 는 이 가 을 를 의 에 에서 에게 께 께서 한테 와 과 랑 이랑 도 만 로 으로 부터 까지 보다 처럼 마다 조차 밖에 "
    "나 이나 라도 이라도 라고 이라고 라는 이라는 란 이란 들 다 이다 이고 이며 입니다 예요 이에요 였다 이었다"
)
PARTICLES = "(?:" + "|".join(KOREAN_PARTICLES.split()) + rf"){{1,3}}(?!{SPACED_LETTER})"

# Matches at each place where no word can start or end.
INSIDE_WORD = regex.compile(
    rf"""
    (?<={LETTER}_*) (?=_*{LETTER})  # Underscores at its ends only mark emphasis.
    | (?=[\p{{M}}ะาำๅະາຳ])        # before an accent or a vowel sign
    | (?<=[เ-ไເ-ໄ\N{{KHMER SIGN COENG}}])  # after a sign that belongs to the next letter
    | (?<={KATAKANA}) (?={KATAKANA})
    | (?<=n) (?=['’]t\b)            # "don" in "don't"
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
AT_PARTICLES = regex.compile(PARTICLES)
AT_HYPHEN = regex.compile(rf"(?<={LETTER})(?=[-‐‑]{LETTER})|(?<={LETTER}[-‐‑])(?={LETTER})")

ADDRESS = regex.compile(
    r"""
    (?:\b[a-z]+:// | \bwww\. | \b[A-Z]:\\) (?u:[\p{Latin}!\#-;=?-~])+         # a URL, or a path on Windows
    | (?<![\w.+-]) [\w.+-]* @ \w[\w.-]*                                    # an e-mail address or a handle
    | (?<![\w./\\-]) [\w./\\-]* \w \. [a-z]{2,} \b [\w./?=&%\#~:+-]*        # a domain or a file
    | (?<![\w./~]) [.~]* / [\w.-]+ / [\w./-]*                              # a folder
    """,
    regex.VERBOSE | regex.ASCII,
)
LONGEST_ADDRESS = 500  # characters

# A word is encoded and decoded after this letter, since alone " word" may gain or lose a space in front.
LEAD_IN = "a"

WORD_LIST = Path(__file__).with_name("english_words.txt")  # scripts/list_english_words.py writes it.
FEWEST_LISTED = 500  # A vocabulary with fewer English words is a toy's, or another language's.
MIN_LETTERS = 3
ENDINGS = ("s", "es", "ed", "ing", "er", "est")

_FUNCTION_WORDS = """
    a an the this that these those each every either neither some any no all both such another
    i me my mine myself you your yours yourself yourselves he him his himself she her hers herself it its itself
    we us our ours ourselves they them their theirs themselves one someone something anyone anything
    who whom whose which what when where why how whether there
    am is are was were be been being have has had having do does did
    can cannot could may might must shall should will would ought not
    and or but nor so yet if because although though while whereas unless until since than as
    of in on at by for with from to into onto upon about above across after against along among around before behind
    below beneath beside between beyond during off out over through throughout toward towards under up down via
    within without per
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


class TokenizedSpan(NamedTuple):
    """The token `ids` of a whole text, and the `positions` of those that cover one span of it."""

    ids: list[int]
    positions: range


def can_start_word(text: str, index: int) -> bool:
    """Return whether a word may start at the character `index` of `text`."""
    return not INSIDE_WORD.match(text, index)


def can_end_word(text: str, index: int) -> bool:
    """Return whether a word may end before the character `index` of `text`."""
    return can_start_word(text, index) or bool(AT_PARTICLES.match(text, index))


def stands_alone(text: str, span: Span) -> bool:
    """Return whether a reader takes `span` for a word: not for part of one, as "mail" of "e-mail", or of an address."""
    start, end = span
    if not (can_start_word(text, start) and can_end_word(text, end)) or any(AT_HYPHEN.match(text, at) for at in span):
        return False
    addresses = ADDRESS.finditer(text, max(start - LONGEST_ADDRESS, 0), end + LONGEST_ADDRESS)
    return not any(address.start() < end and start < address.end() for address in addresses)


def occurrences(text: str, word: str) -> list[Span]:
    """Return where `word` starts and ends in `text`, in any letter case, with its accents composed or not.

    Chinese, Thai and their like do not show where a word ends, so there it may be part of a longer one.
    """
    composed, origins = _composed(text)
    pattern = regex.escape(unicodedata.normalize("NFC", word))
    spans = []
    taken = 0
    for match in regex.finditer(pattern, composed, regex.IGNORECASE, overlapped=True):
        start, end = match.span()
        if start >= taken and can_start_word(composed, start) and can_end_word(composed, end):
            spans.append((origins[start], origins[end]))
            taken = end
    return spans


def _composed(text: str) -> tuple[str, list[int]]:
    """Return `text` in NFC, and the index in `text` of each of its characters and of its end."""
    if unicodedata.is_normalized("NFC", text):
        return text, list(range(len(text) + 1))
    letters = []
    origins = []
    for grapheme in regex.finditer(r"\X", text):
        letter = unicodedata.normalize("NFC", grapheme.group())
        letters.append(letter)
        origins += [grapheme.start()] * len(letter)
    return "".join(letters), [*origins, len(text)]


def check_word(word: str) -> str:
    """Return `word` without the space around it, or raise a ValueError if it is nothing that has meanings."""
    if not any(character.isalnum() for character in word):
        raise ValueError(f"{word!r} has no letter or digit, and so no senses; give a word")
    return word.strip()


def find_word(text: str, word: str, occurrence: int = 0) -> Span:
    """Return the span of one occurrence of `word` in `text`, counted from 0, or from the end if negative.

    One in an address or a hyphenated word counts only if none stands alone.
    """
    stripped = word.strip()
    spans = occurrences(text, stripped) if stripped else []
    spans = [span for span in spans if stands_alone(text, span)] or spans
    if not spans:
        raise ValueError(f"{word!r} is not a word of {text[:80]!r}; give it as it is written there")
    if not -len(spans) <= occurrence < len(spans):
        raise ValueError(f"occurrence={occurrence}, but {word!r} occurs {len(spans)} times; use 0-{len(spans) - 1}")
    return spans[occurrence]


def surroundings(text: str, span: Span, reach: int | None = None) -> str:
    """Return the text around the word at `span`, cut so that a prompt which names the word can mean no other use of it.

    It has at most `reach` characters on each side of the word.
    """
    word_start, word_end = span
    reach = reach or len(text)
    spans = occurrences(text, text[word_start:word_end])
    previous_end = max((end for _, end in spans if end <= word_start), default=0)
    next_start = min((start for start, _ in spans if start >= word_end), default=len(text))
    return text[max(previous_end, word_start - reach) : min(next_start, word_end + reach)].strip()


def tokenize_span(tokenizer: PreTrainedTokenizerBase, text: str, span: Span) -> TokenizedSpan:
    """Return the token ids of `text`, and the positions of the tokens that overlap the characters `span`."""
    (tokenized,) = tokenize_spans(tokenizer, text, [span])
    return tokenized


def tokenize_spans(tokenizer: PreTrainedTokenizerBase, text: str, spans: Sequence[Span]) -> list[TokenizedSpan]:
    """Return `tokenize_span` for each of `spans`, from one call of the tokenizer."""
    is_plain = not has_special_tokens(tokenizer, text)
    encoding = tokenizer(text, add_special_tokens=is_plain, return_offsets_mapping=True, verbose=False)
    tokenized = []
    for span_start, span_end in spans:
        covering = [
            position
            for position, (start, end) in enumerate(encoding["offset_mapping"])
            if start < span_end and end > span_start
        ]
        tokenized.append(TokenizedSpan(encoding["input_ids"], range(covering[0], covering[-1] + 1)))
    return tokenized


def word_tokens(tokenizer: PreTrainedTokenizerBase, word: str, space: str = " ") -> list[int]:
    """Return the token ids of `space` and then `word`. The space may be a token of its own."""
    lead_in = tokenizer.encode(LEAD_IN, add_special_tokens=False)
    ids = tokenizer.encode(LEAD_IN + space + word, add_special_tokens=False)
    return ids[len(lead_in) :]


def tokens_after(tokenizer: PreTrainedTokenizerBase, after: str, word: str) -> list[int]:
    """Return the token ids of `word` as it stands `after` a space or a mark, without a token that is only that."""
    (tokens,) = _tokens_after(tokenizer, [(after, word)])
    return tokens


def _tokens_after(tokenizer: PreTrainedTokenizerBase, pairs: Sequence[tuple[str, str]]) -> Iterator[list[int]]:
    texts = [LEAD_IN + after + word for after, word in pairs]
    encoding = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True)
    for (after, _), ids, offsets in zip(pairs, encoding["input_ids"], encoding["offset_mapping"], strict=True):
        yield [token for token, (_, end) in zip(ids, offsets, strict=True) if end > len(LEAD_IN + after)]


def usual_tokens(tokenizer: PreTrainedTokenizerBase, word: str) -> list[int]:
    """Return the token ids of `word` inside a sentence: after a space, unless its script has none."""
    return usual_tokens_of_each(tokenizer, [word])[0]


def usual_tokens_of_each(tokenizer: PreTrainedTokenizerBase, words: Sequence[str]) -> list[list[int]]:
    """Return `usual_tokens` for each of `words`, from one call of the tokenizer."""
    pairs = [("\n" if UNSPACED.match(word) else " ", word) for word in words]
    return list(_tokens_after(tokenizer, pairs)) if pairs else []


def whole_words(tokenizer: PreTrainedTokenizerBase) -> dict[int, str]:
    """Return the letters of every token that is a space and then letters, by token id.

    They come in the order of their ids, which in most vocabularies is roughly by frequency.
    """
    words = {}
    for token, spelling in token_spellings(tokenizer).items():
        letters = spelling.rstrip()[1:]
        if spelling.startswith(" ") and letters.isalpha():
            words[token] = letters
    return words


def token_spellings(tokenizer: PreTrainedTokenizerBase) -> Mapping[int, str]:
    """Return the text that each ordinary token adds to a sentence, with its space if it has one, by token id."""
    return _token_spellings(tokenizer, len(tokenizer))


@functools.lru_cache(maxsize=1)
def _token_spellings(tokenizer: PreTrainedTokenizerBase, size: int) -> Mapping[int, str]:
    """`size` only keys the cache, since a tokenizer can gain tokens."""
    lead_in = tokenizer.encode(LEAD_IN, add_special_tokens=False)
    tokens = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    texts = tokenizer.batch_decode([[*lead_in, token] for token in tokens])
    return {token: text.lstrip()[len(LEAD_IN) :] for token, text in zip(tokens, texts, strict=True)}


def dictionary_words(tokenizer: PreTrainedTokenizerBase) -> dict[int, str]:
    """Return the tokens that are a space and an uninflected English word, by id. Fragments and names are left out.

    A vocabulary that has few of them gives all its lower-case words.
    """
    words = {
        token: word for token, word in whole_words(tokenizer).items() if word.islower() and len(word) >= MIN_LETTERS
    }
    listed = {token: word for token, word in words.items() if word in listed_words()}
    return listed if len(listed) >= FEWEST_LISTED else words


@functools.cache
def listed_words() -> frozenset[str]:
    """Return the common English words, uninflected and in lower case."""
    lines = WORD_LIST.read_text(encoding="utf-8").splitlines()
    return frozenset(line for line in lines if not line.startswith("#"))


def are_one_word(first: str, second: str) -> bool:
    """Return whether two words are the same but for case and regular endings, as "Charged" and "charging" are."""
    return not stems_of(first.lower()).isdisjoint(stems_of(second.lower()))


@functools.lru_cache(maxsize=100_000)
def stems_of(word: str) -> frozenset[str]:
    """Return the word, and all that it could be an inflection of. Some are no words, which does no harm."""
    stems = {word}
    for ending in ENDINGS:
        stem = word.removesuffix(ending)
        if stem == word or len(stem) < MIN_LETTERS:
            continue
        stems.add(stem)
        if ending != "s":
            stems.add(f"{stem}e")  # "charging"
        if stem.endswith("i"):
            stems.add(f"{stem[:-1]}y")  # "cried"
        if ending != "s" and stem[-1] == stem[-2]:
            stems.add(stem[:-1])  # "batting"
    return frozenset(stems)
