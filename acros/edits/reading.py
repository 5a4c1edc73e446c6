"""Turn a word's embedding toward a meaning.

Shapes: S spellings, n phrases, R related words, d the width of the embeddings.
"""

import math
from collections.abc import Sequence

import regex
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.edits.spellings import Detokenizer, Spelling, tokenized_spellings
from acros.edits.word_edit import WordEdit
from acros.senses.checks import has_senses
from acros.senses.dictionary import Vocabulary, WordSpace, embeddings_of
from acros.senses.last_states import states_by_text
from acros.senses.word_senses import Sense
from acros.senses.words import FUNCTION_WORDS, are_one_word, usual_tokens
from acros_common.models.batching import check_tokens
from acros_common.models.tokenizing import encode_texts
from saving_acros import origin_of

TURN = 0.8  # the meaning's length against the word's; chosen on the tuning words of benchmarks/ambiguous_words.tsv
WORD = regex.compile(r"\w+")

# Each is continued by a word of the phrase's own kind. The line break keeps the phrase off the outlying first position.
RELATED_PROMPTS = ('\n"{}" is a kind of', "\n{} and", "\nthe {}, the")
BLAND_PHRASE = "thing"
BLAND_WEIGHT = 0.5  # What follows any phrase is marked down by this share of its logit.
WORDS_A_PROMPT = 30


@torch.no_grad()
def read_as(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, word: str, meaning: str | Sense, strength: float = 1.0
) -> WordEdit:
    """Return an edit under which `model` reads `word` in `meaning`, wherever it stands.

    Args:
        model: An ACROS model or a plain decoder.
        word: A word or a phrase. The edit holds for it in any letter case, and not for its inflections.
        meaning: A gloss, another word, or a `Sense` from `inspect_senses`.
        strength: How far the word is turned. Much above 1, it loses its own identity.

    Example:
        >>> edit = acros.read_as(model, tokenizer, "bank", "the edge of a river")
        >>> with edit.apply(model):
        ...     model.generate(**tokenizer("The bank was", return_tensors="pt"), max_new_tokens=12)
    """
    word = " ".join(word.split())
    gloss = _gloss_of(meaning)
    gloss_words = _checked_words(word, gloss, strength)
    spellings = tokenized_spellings(tokenizer, word)
    if not spellings:
        raise ValueError(f"this tokenizer cannot write {word!r}; give a word in a script that it knows")
    check_tokens(model, list(spellings))

    vocabulary = Vocabulary(model, tokenizer)
    space = vocabulary.space
    named = [usual_tokens(tokenizer, gloss_word) for gloss_word in gloss_words]
    related = related_words(model, tokenizer, [gloss], vocabulary.token_ids).tolist()
    direction = F.normalize(_direction(model, space, named) + _direction(model, space, related), dim=0)

    originals = embeddings_of(model, [tokens[-1] for tokens in spellings])  # (S,d)
    changes = space.turned(originals, strength * TURN * direction) - originals
    rows = zip(spellings.items(), originals.cpu(), changes.cpu(), strict=True)
    return WordEdit(
        {word: gloss},
        tuple(Spelling(word, text, tokens, original, change) for (tokens, text), original, change in rows),
        Detokenizer.of(tokenizer),
        *_base_model_and_license(model),
    )


@torch.no_grad()
def related_words(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, phrases: Sequence[str], candidates: Sequence[int]
) -> Tensor:
    """Return, for each of `phrases`, the token ids among `candidates` that the backbone lists with it: (n,R)."""
    prompts = [prompt.format(phrase) for phrase in [BLAND_PHRASE, *phrases] for prompt in RELATED_PROMPTS]
    last_states = {index: states[-1] for index, states in states_by_text(model, encode_texts(tokenizer, prompts))}
    states = torch.stack([last_states[index] for index in range(len(prompts))]).unflatten(0, (-1, len(RELATED_PROMPTS)))
    bland = states[0]
    particular = states[1:] - BLAND_WEIGHT * bland

    head = model.get_output_embeddings().weight
    token_ids = torch.tensor(candidates, device=head.device)
    logits = particular.to(head.device) @ head[token_ids].float().T
    likeliest = logits.topk(min(WORDS_A_PROMPT, len(candidates))).indices
    return token_ids[likeliest].flatten(1)


def _gloss_of(meaning: str | Sense) -> str:
    if isinstance(meaning, Sense):
        return ", ".join(meaning.neighbours)
    if not isinstance(meaning, str):
        raise TypeError(f"meaning is a {type(meaning).__name__}; give a gloss, a word or a Sense")
    return " ".join(meaning.split())


def _checked_words(word: str, gloss: str, strength: float) -> list[str]:
    """Return the words of `gloss` that say something new about `word`."""
    if not WORD.search(word):
        raise ValueError(f"word={word!r}; give the word whose reading should change")
    if not (math.isfinite(strength) and strength > 0):
        raise ValueError(f"strength={strength}; use a positive number, such as 1")
    words = [other for other in WORD.findall(gloss) if not are_one_word(other, word)]
    if not words:
        raise ValueError(f"the meaning {gloss!r} is empty, or only repeats {word!r}; give a gloss in other words")
    return [other for other in words if other.lower() not in FUNCTION_WORDS] or words


def _direction(model: PreTrainedModel, space: WordSpace, groups: Sequence[Sequence[int]]) -> Tensor:
    """Return the unit vector (d,) to which each group of tokens gives the same weight."""
    means = [space.directions(embeddings_of(model, tokens)).mean(0) for tokens in groups]
    return F.normalize(torch.stack(means).sum(0), dim=0)


def _base_model_and_license(model: PreTrainedModel) -> tuple[str | None, str | None]:
    if has_senses(model):
        return model.config.base_model, model.config.base_model_license
    origin = origin_of(model, {"local_files_only": True})
    return origin.name, origin.license
