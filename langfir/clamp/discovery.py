"""From a user's sentences to a clamp: one pass over a few thousand tokens, and no search.

Shapes: N tokens, D width.
"""

import itertools
import random
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data import read_rows
from acros_common.models.batching import check_lengths
from acros_common.samples import sample_path
from langfir.activations.layers import find_blocks, width_of
from langfir.activations.residuals import OUTLIER_NORM_RATIO, read_positions
from langfir.clamp.contrast import embedded_sentences
from langfir.clamp.conversations import Conversation, conversations, opening_token
from langfir.clamp.operator import Clamp, ClampEdit
from langfir.clamp.push import PUSH_DEPTHS, measure_instruction
from langfir.clamp.solving import FIRM, GENTLE, OPENING, LanguageStates, opening_geometry, word_geometry
from langfir.vector import SteeringVector

FEWEST_SENTENCES = 20
FIRST_DEPTH = 0.15  # The layers below it mostly hold the token itself.
ENOUGH_OBEDIENCE = 0.25  # Where an instruction does less than this, the first tokens are held firmly.
TARGET_CONVERSATIONS = 5
CONTRAST_CONVERSATIONS = 4  # shared among the other languages, of which each gets at least one
# The names of the three sets of texts that are no other language. No language code has a space.
TARGET = "the target"
ENGLISH = "plain English"
CHATS = "English chats"


def check_enough(sentences: Sequence[str]) -> None:
    """Raise a ValueError if there are too few different sentences for a clamp."""
    count = len(set(sentences))
    if count < FEWEST_SENTENCES:
        raise ValueError(
            f"a clamp takes {FEWEST_SENTENCES} different sentences or more, and there are {count}; "
            "give about 100, one a line"
        )


def discover_clamp(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Sequence[str],
    language: str,
    others: Mapping[str, Sequence[str]],
    seed: int,
    progress: bool,
) -> SteeringVector:
    """Return the clamp that holds `model` in the language of `sentences`, and out of each of the `others`."""
    depth = len(find_blocks(model))
    layers = range(int(FIRST_DEPTH * depth), depth)
    varied = _varied(sentences, seed)
    texts = _as_conversations(model, tokenizer, varied, others)
    states = _States(model, texts, layers, f"{language}: reading sentences" if progress else None)

    openings = states.openings(layers[-1])
    if tokenizer.chat_template:
        exchanges = [(question, sentence) for (question, _), sentence in zip(_english_chats(), varied, strict=False)]
        effect, pushes = measure_instruction(model, tokenizer, language, exchanges, layers)
        obedience = _share_of_the_way(effect, openings)
    else:
        pushes = torch.zeros(len(PUSH_DEPTHS), len(layers), width_of(model))
        obedience = 0.0
    first_grip = GENTLE if obedience > ENOUGH_OBEDIENCE else FIRM

    edits = []
    for layer in tqdm(layers, f"{language}: solving", disable=not progress, leave=False):
        words = word_geometry(states.words(layer))
        edits.append([words.edit(first_grip), words.edit(first_grip), words.edit(GENTLE)])
    if tokenizer.chat_template:
        edits[-1][0] = opening_geometry(openings, states.words(layers[-1])).edit(OPENING)

    readers, writers, targets = _stacked(edits)
    largest_norms = torch.tensor([states.largest_norm(layer) for layer in layers])
    clamp = Clamp(readers, writers, targets, pushes, largest_norms, list(others), opening_token(tokenizer))
    direction = writers[-1, -1].mean(0)
    settings = {"sentences": len(sentences), "seed": seed, "obedience": round(obedience, 3)}
    return SteeringVector(
        direction, layers[0], 1.0, language, "clamp", settings=settings, operator="clamp", clamp=clamp
    )


def _share_of_the_way(effect: Tensor, openings: LanguageStates) -> float:
    """Return how far an instruction's `effect` takes an opening, from English at 0 to the language at 1."""
    way = openings.target.mean(0) - openings.english.mean(0)
    return float(effect @ way / (way @ way).clamp(min=1e-12))


def _english_chats() -> list[Sequence[str]]:
    return [row.values for row in read_rows(sample_path("chats.jsonl"), [("question",), ("answer",)])]


def _as_conversations(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Sequence[str],
    others: Mapping[str, Sequence[str]],
) -> dict[str, list[Conversation]]:
    def first(count: int, of: Sequence[str]) -> list[Conversation]:
        return list(itertools.islice(conversations(model, tokenizer, of), count))

    each = max(1, CONTRAST_CONVERSATIONS // len(others))
    texts = {name: first(each, own) for name, own in others.items()}
    texts[TARGET] = first(TARGET_CONVERSATIONS, sentences)
    if "en" not in others:
        texts[ENGLISH] = first(1, embedded_sentences("en"))
    turns = itertools.chain.from_iterable(_english_chats())
    texts[CHATS] = list(conversations(model, tokenizer, turns, most_turns=2))
    return texts


def _varied(sentences: Sequence[str], seed: int) -> list[str]:
    """Return the shorter sentences, shuffled. The more topics a few tokens cover, the less of any the clamp learns."""
    distinct = sorted(dict.fromkeys(sentences), key=len)
    shorter = distinct[: max(FEWEST_SENTENCES, len(distinct) * 2 // 3)]
    random.Random(seed).shuffle(shorter)
    return shorter


class _States:
    """The states of several named sets of conversations, read in one pass."""

    def __init__(
        self,
        model: PreTrainedModel,
        texts: Mapping[str, Sequence[Conversation]],
        layers: Sequence[int],
        progress: str | None,
    ) -> None:
        everything = list(itertools.chain(*texts.values()))
        sequences = [conversation.ids for conversation in everything]
        check_lengths(model, sequences)
        wanted = [_marked(each, [*each.words, *each.openings]) for each in everything]
        found = read_positions(model, sequences, wanted, layers, progress)
        self.by_layer = found.states

        places = zip(found.owners.tolist(), found.positions.tolist(), strict=True)
        self.is_opening = torch.tensor([position in everything[owner].openings for owner, position in places])
        set_of_owner = torch.tensor([number for number, each in enumerate(texts.values()) for _ in each])
        self.members = {name: set_of_owner[found.owners] == number for number, name in enumerate(texts)}

    def largest_norm(self, layer: int) -> float:
        """Return the norm above which a state at `layer` is an attention sink."""
        return OUTLIER_NORM_RATIO * self.by_layer[layer].norm(dim=-1).median().item()

    def words(self, layer: int) -> LanguageStates:
        """Return the states of the sentences' own tokens, without attention sinks."""
        is_ordinary = self.by_layer[layer].norm(dim=-1) <= self.largest_norm(layer)
        return self._by_kind(layer, is_ordinary & ~self.is_opening)

    def openings(self, layer: int) -> LanguageStates:
        """Return the states of the last token before each answer."""
        return self._by_kind(layer, self.is_opening)

    def _by_kind(self, layer: int, chosen: Tensor) -> LanguageStates:
        sets = {name: self.by_layer[layer][member & chosen] for name, member in self.members.items()}
        target = sets.pop(TARGET)
        chats = sets.pop(CHATS)
        english = sets.pop(ENGLISH) if ENGLISH in sets else sets["en"]
        return LanguageStates(target, list(sets.values()), english, chats)


def _marked(conversation: Conversation, positions: Sequence[int]) -> list[bool]:
    return [position in positions for position in range(len(conversation.ids))]


def _stacked(edits: Sequence[Sequence[ClampEdit]]) -> list[Tensor]:
    """Return the readers, writers and targets of each layer's edits, with the stages first and then the layers."""
    by_layer = [[torch.stack(parts) for parts in zip(*stages, strict=True)] for stages in edits]
    return [torch.stack(parts, dim=1) for parts in zip(*by_layer, strict=True)]
