"""From a user's sentences to a clamp: one pass over a few thousand tokens, and no search.

Shapes: N tokens, D width.
"""

import itertools
import random
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.json_types import JsonObject
from acros_common.models.batching import check_lengths
from langfir.activations.layers import find_blocks, width_of
from langfir.activations.residuals import OUTLIER_NORM_RATIO, read_positions
from langfir.clamp.contrast import embedded_sentences
from langfir.clamp.conversations import MOST_TURNS, Conversation, conversations, opening_token
from langfir.clamp.operator import Clamp
from langfir.clamp.push import PUSH_DEPTHS, Start, english_chats, measure_starts
from langfir.clamp.solving import (
    LanguageStates,
    first_grip,
    opening_geometry,
    solve,
    word_geometry,
)
from langfir.vector import SteeringVector

FEWEST_SENTENCES = 20
FIRST_DEPTH = 0.15  # The layers below it mostly hold the token itself.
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
    template_kwargs: JsonObject | None = None,
) -> SteeringVector:
    """Return the clamp that holds `model` in the language of `sentences`, and out of each of the `others`."""
    template_kwargs = template_kwargs or {}
    layers = clamped_layers(model)
    own = varied(sentences, seed)
    each = max(1, CONTRAST_CONVERSATIONS // len(others))
    sets = {name: (contrast, each) for name, contrast in others.items()} | {TARGET: (own, TARGET_CONVERSATIONS)}
    if "en" not in others:
        sets[ENGLISH] = (embedded_sentences("en"), 1)
    states = States(model, tokenizer, sets, template_kwargs, f"{language}: reading sentences" if progress else None)

    openings = _by_kind(states.openings(layers[-1]))
    start, opening = Start(0.0, torch.zeros(len(PUSH_DEPTHS), len(layers), width_of(model))), None
    if tokenizer.chat_template:
        way = openings.target.mean(0) - openings.english.mean(0)
        (start,) = measure_starts(model, tokenizer, {language: own}, {language: way}, layers, template_kwargs)
        opening = opening_geometry(openings, _by_kind(states.words(layers[-1])))

    solving = tqdm(layers, f"{language}: solving", disable=not progress, leave=False)
    edits = solve(
        (word_geometry(_by_kind(states.words(layer))) for layer in solving), opening, first_grip(start.obedience)
    )
    clamp = Clamp(*edits, start.pushes, states.largest_norms(), list(others), opening_token(tokenizer, template_kwargs))
    settings = {"sentences": len(sentences), "seed": seed, "obedience": round(start.obedience, 3)}
    return as_vector(clamp, layers[0], language, settings=settings)


def as_vector(clamp: Clamp, first_layer: int, language: str, scale: float = 1.0, **fields: Any) -> SteeringVector:
    """Return the vector that applies `clamp`. `fields` are its others."""
    direction = clamp.writers[-1, -1].mean(0)
    return SteeringVector(direction, first_layer, scale, language, "clamp", operator="clamp", clamp=clamp, **fields)


def clamped_layers(model: PreTrainedModel) -> range:
    """Return the layers that a clamp edits."""
    depth = len(find_blocks(model))
    return range(int(FIRST_DEPTH * depth), depth)


def _by_kind(sets: dict[str, Tensor]) -> LanguageStates:
    target, chats = sets.pop(TARGET), sets.pop(CHATS)
    english = sets.pop(ENGLISH) if ENGLISH in sets else sets["en"]
    return LanguageStates(target, list(sets.values()), english, chats)


def varied(sentences: Sequence[str], seed: int) -> list[str]:
    """Return the shorter sentences, shuffled. The more topics a few tokens cover, the less of any the clamp learns."""
    distinct = sorted(dict.fromkeys(sentences), key=len)
    shorter = distinct[: max(FEWEST_SENTENCES, len(distinct) * 2 // 3)]
    random.Random(seed).shuffle(shorter)
    return shorter


class States:
    """The states of several named sets of sentences, and of the English `CHATS`, read as conversations in one pass.

    Args:
        sets: the sentences of each, and how many conversations are made of them at most.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        sets: Mapping[str, tuple[Sequence[str], int]],
        template_kwargs: JsonObject,
        progress: str | None,
        most_turns: int = MOST_TURNS,
    ) -> None:
        texts = {
            name: list(itertools.islice(conversations(model, tokenizer, sentences, template_kwargs, most_turns), count))
            for name, (sentences, count) in sets.items()
        }
        turns = itertools.chain.from_iterable(english_chats())
        texts[CHATS] = list(conversations(model, tokenizer, turns, template_kwargs, most_turns=2))
        everything = list(itertools.chain(*texts.values()))
        sequences = [conversation.ids for conversation in everything]
        check_lengths(model, sequences)
        wanted = [_marked(each, [*each.words, *each.openings]) for each in everything]
        found = read_positions(model, sequences, wanted, clamped_layers(model), progress)
        self.by_layer = found.states

        places = zip(found.owners.tolist(), found.positions.tolist(), strict=True)
        self.is_opening = torch.tensor([position in everything[owner].openings for owner, position in places])
        set_of_owner = torch.tensor([number for number, each in enumerate(texts.values()) for _ in each])
        self.members = {name: set_of_owner[found.owners] == number for number, name in enumerate(texts)}

    def largest_norms(self) -> Tensor:
        """Return, for each layer, the norm above which a state is an attention sink."""
        return torch.tensor([self._largest_norm(layer) for layer in self.by_layer])

    def words(self, layer: int) -> dict[str, Tensor]:
        """Return each set's states of the sentences' own tokens, without attention sinks."""
        is_ordinary = self.by_layer[layer].norm(dim=-1) <= self._largest_norm(layer)
        return self._of_each_set(layer, is_ordinary & ~self.is_opening)

    def openings(self, layer: int) -> dict[str, Tensor]:
        """Return each set's states of the last token before an answer."""
        return self._of_each_set(layer, self.is_opening)

    def _largest_norm(self, layer: int) -> float:
        return OUTLIER_NORM_RATIO * self.by_layer[layer].norm(dim=-1).median().item()

    def _of_each_set(self, layer: int, chosen: Tensor) -> dict[str, Tensor]:
        return {name: self.by_layer[layer][member & chosen] for name, member in self.members.items()}


def _marked(conversation: Conversation, positions: Sequence[int]) -> list[bool]:
    return [position in positions for position in range(len(conversation.ids))]
