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
from langfir.activations.conversations import Conversation, conversations, opening_token
from langfir.activations.layers import find_blocks
from langfir.activations.residuals import OUTLIER_NORM_RATIO, read_positions
from langfir.discovery.other_languages import embedded_sentences
from langfir.methods.clamp_fitting import LayerStates, fit_layer
from langfir.vector import SteeringVector
from langfir.vector.clamp import Clamp, ClampEdit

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
) -> SteeringVector:
    """Return the clamp that holds `model` in the language of `sentences`, and out of each of the `others`."""
    depth = len(find_blocks(model))
    layers = range(int(FIRST_DEPTH * depth), depth)
    texts = _as_conversations(model, tokenizer, sentences, others, seed)
    states = _States(model, texts, layers, f"{language}: reading sentences" if progress else None)

    edits = []
    largest_norms = []
    for layer in tqdm(layers, f"{language}: solving", disable=not progress, leave=False):
        at_layer, largest_norm = states.take(layer)
        contrasts = [at_layer[name] for name in others]
        english = at_layer.get(ENGLISH) or at_layer["en"]
        edits.append(fit_layer(at_layer[TARGET], contrasts, english, at_layer[CHATS]))
        largest_norms.append(largest_norm)

    readers, writers, targets = _stacked(edits)
    clamp = Clamp(readers, writers, targets, torch.tensor(largest_norms), list(others), opening_token(tokenizer))
    direction = writers[-1, -1].mean(0)
    settings = {"sentences": len(sentences), "seed": seed}
    return SteeringVector(
        direction, layers[0], 1.0, language, "clamp", settings=settings, operator="clamp", clamp=clamp
    )


def _as_conversations(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    sentences: Sequence[str],
    others: Mapping[str, Sequence[str]],
    seed: int,
) -> dict[str, list[Conversation]]:
    def first(count: int, of: Sequence[str]) -> list[Conversation]:
        return list(itertools.islice(conversations(model, tokenizer, of), count))

    each = max(1, CONTRAST_CONVERSATIONS // len(others))
    texts = {name: first(each, own) for name, own in others.items()}
    texts[TARGET] = first(TARGET_CONVERSATIONS, _varied(sentences, seed))
    if "en" not in others:
        texts[ENGLISH] = first(1, embedded_sentences("en"))
    chats = read_rows(sample_path("chats.jsonl"), [("question",), ("answer",)])
    turns = itertools.chain.from_iterable(row.values for row in chats)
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

    def take(self, layer: int) -> tuple[dict[str, LayerStates], float]:
        """Return each set's states at `layer`, without attention sinks, and the norm above which a state is one."""
        states = self.by_layer.pop(layer)
        norms = states.norm(dim=-1)
        largest_norm = OUTLIER_NORM_RATIO * norms.median().item()
        is_word = ~self.is_opening & (norms <= largest_norm)
        at_layer = {
            name: LayerStates(states[member & is_word], states[member & self.is_opening])
            for name, member in self.members.items()
        }
        return at_layer, largest_norm


def _marked(conversation: Conversation, positions: Sequence[int]) -> list[bool]:
    return [position in positions for position in range(len(conversation.ids))]


def _stacked(edits: Sequence[Sequence[ClampEdit]]) -> list[Tensor]:
    """Return the readers, writers and targets of each layer's edits, with the stages first and then the layers."""
    by_layer = [[torch.stack(parts) for parts in zip(*stages, strict=True)] for stages in edits]
    return [torch.stack(parts, dim=1) for parts in zip(*by_layer, strict=True)]
