"""Sort a word's uses into meanings, found or given, and name each in the model's own words.

Shapes: n contexts, K meanings.
"""

import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.meanings.clustering import find_centres
from acros.meanings.corpus import Corpus, Hit, search
from acros.meanings.predictions import Predictor
from acros.meanings.word_meanings import Meaning, Use, WordMeanings
from acros.senses.last_states import WordUse
from acros.wsd.disambiguation import own_meanings
from acros.wsd.methods import FOR_OWN_GLOSSES, score_meanings
from acros.wsd.question import WsdQuestion

CLUSTERED = 1000  # contexts. Any others go to the nearest cluster, so memory does not grow with them.
CONTEXTS_A_STEP = 32
NAMING_CONTEXTS = 12  # of each meaning
EXAMPLES = 3


def find_meanings(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    texts: Corpus,
    word: str,
    *,
    groups: Iterable[Hashable] | None = None,
    period: str | None = None,
    glosses: Sequence[str] | None = None,
    num_meanings: int | None = None,
    forms: Sequence[str] | None = None,
    language: str | None = None,
    progress: bool = True,
) -> WordMeanings:
    """Return the meanings that `word` has in `texts`, the commonest first, and the meaning of each use.

    Args:
        model: A plain decoder, or an ACROS model, of which only the backbone runs.
        texts: Strings, which are read once and not kept, or a file that `read_texts` reads.
        word: In its dictionary form.
        groups: A group for each text, such as its year or author, to count by.
        period: The groups are dates, to be counted by "month", "year", "decade" or "century".
        glosses: Two or more definitions. Then these are the meanings, in this order.
        num_meanings: How many to find. By default the uses decide, and one is an answer too.
        forms: The word's other forms. By default a lemmatiser finds them.
        language: That of the texts, for the lemmatiser. By default that of the first ones.

    Example:
        >>> found = acros.find_meanings(model, tokenizer, texts, "spring", groups=years)
        >>> found.meanings[0].words, found.meanings[0].count
    """
    check_glosses(glosses, num_meanings)
    hits = search(texts, word, groups, period, forms, language, progress)
    return sort_uses(model, tokenizer, word, hits, glosses, num_meanings, progress)


def check_glosses(glosses: Sequence[str] | None, num_meanings: int | None) -> None:
    """Raise a ValueError unless the meanings are asked for in one way that can be met."""
    if glosses is not None and num_meanings is not None:
        raise ValueError("the glosses say how many meanings there are; give them or num_meanings, not both")
    if glosses is not None and not 1 < len(own_meanings("", glosses)) == len(set(glosses)):
        raise ValueError("give two or more glosses, each of them once")
    if num_meanings is not None and num_meanings < 1:
        raise ValueError(f"num_meanings={num_meanings}; use 1 or more")


@torch.no_grad()
def sort_uses(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    word: str,
    hits: Sequence[Hit],
    glosses: Sequence[str] | None = None,
    num_meanings: int | None = None,
    progress: bool = True,
) -> WordMeanings:
    """Do what `find_meanings` does, for the `hits` of a search."""
    word = word.strip()
    passages = list(map(context_of, hits))
    # A passage that repeats is read once. Its checksum gives a random order that the texts' own does not change.
    contexts = sorted(set(passages), key=lambda use: (zlib.crc32(use.text.encode()), use))
    if num_meanings is not None and num_meanings > len(contexts):
        raise ValueError(f"num_meanings={num_meanings}, but {word!r} has {len(contexts)} different uses; ask for fewer")

    predictor = Predictor(model, tokenizer, word)
    with tqdm(total=len(contexts), desc="Reading uses", disable=not progress, leave=False) as bar:
        if glosses is None:
            scores = _cluster_scores(predictor, contexts, num_meanings, bar)
        else:
            scores = _in_steps(partial(_gloss_scores, model, tokenizer, word, glosses), contexts, bar)

    typicalities, labels = scores.max(-1)
    label_of = dict(zip(contexts, labels.tolist(), strict=True))
    typicality_of = dict(zip(contexts, typicalities.tolist(), strict=True))
    counts = torch.tensor([label_of[passage] for passage in passages]).bincount(minlength=scores.shape[1])
    order = (
        list(range(len(glosses)))
        if glosses
        else counts.argsort(descending=True, stable=True)[: counts.count_nonzero()].tolist()
    )

    by_typicality = sorted(contexts, key=lambda context: -typicality_of[context])
    typical = [
        [context for context in by_typicality if label_of[context] == label][:NAMING_CONTEXTS] for label in order
    ]
    meanings = (
        Meaning(
            words,
            int(counts[label]),
            tuple(use.text for use in its_uses[:EXAMPLES]),
            glosses[label] if glosses else None,
        )
        for label, its_uses, words in zip(order, typical, predictor.names(typical), strict=True)
    )
    uses = (
        Use(**vars(hit), meaning=order.index(label_of[passage]), typicality=typicality_of[passage])
        for hit, passage in zip(hits, passages, strict=True)
    )
    return WordMeanings(word, tuple(meanings), tuple(uses))


def context_of(hit: Hit) -> WordUse:
    """Return the passage that the model reads for `hit`."""
    return WordUse(hit.before + hit.form + hit.after, (len(hit.before), len(hit.before) + len(hit.form)))


def _in_steps(read: Callable[[Sequence[WordUse]], Tensor], contexts: Sequence[WordUse], bar: tqdm) -> Tensor:
    parts = []
    for start in range(0, len(contexts), CONTEXTS_A_STEP):
        parts.append(read(contexts[start : start + CONTEXTS_A_STEP]).cpu())
        bar.update(len(parts[-1]))
    return torch.cat(parts)


def _cluster_scores(predictor: Predictor, contexts: Sequence[WordUse], count: int | None, bar: tqdm) -> Tensor:
    """Return each context's cosine with each cluster's centre, (n,K)."""
    sample = _in_steps(predictor.directions, contexts[:CLUSTERED], bar)
    centres = find_centres(sample, count)
    scores = [sample @ centres.T]
    if others := contexts[CLUSTERED:]:
        scores.append(_in_steps(lambda uses: predictor.directions(uses) @ centres.T, others, bar))
    return torch.cat(scores)


def _gloss_scores(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    word: str,
    glosses: Sequence[str],
    uses: Sequence[WordUse],
) -> Tensor:
    """Return `disambiguate`'s scores as log-probabilities, (n,K), so that they compare between uses."""
    questions = [WsdQuestion(*use, own_meanings(word, glosses)) for use in uses]
    (scores,) = score_meanings(model, tokenizer, questions, [FOR_OWN_GLOSSES]).values()
    return torch.tensor(scores).log_softmax(-1)
