"""Read the last states that a model gives its head, for many texts, without computing their logits.

- `read_states` pads texts of similar lengths into batches.
- `read_trees` computes each common prefix once. The texts are merged into a tree with a token at each node, and the
  nodes go through the backbone as one row, with an attention mask that lets each see only its ancestors.
- `follow_up_states` reads a word after its sentence, where a causal model has seen all of that: "... the river. This
  bank is a kind of".
- `read_layers` gives what the pathway's reader reads, which includes states further down.
- `read_prose` reads a sample of English prose: the baseline that a context is measured against.

Shapes: B batch, T tokens of one text, N nodes of a tree, n uses of words, P prompts, D the width of the head.
"""

import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of, has_senses
from acros.senses.words import Span, surroundings
from acros_common.models.batching import (
    TOKENS_A_BATCH,
    check_finite,
    check_lengths,
    context_length,
    pad,
    require_head,
    similar_lengths,
)
from acros_common.models.tokenizing import encode_texts
from acros_common.samples import sample_path
from backbone_acros import additive_mask, head_input, keeps_texts_apart, run_without_logits, takes_any_mask
from modeling_acros import AcrosOutput
from reader_acros import DEPTHS, layers_read

TREE_SIZE = 512  # nodes
NO_PARENT = -1

FOLLOW_UP_REACH = 300  # characters on each side of the word

TOKENS_A_PARAGRAPH = 48  # of the prose
PROBE_TOKENS = 4  # Their states show whether the backbone has changed since it read the prose.


class StateBatch(NamedTuple):
    """One forward pass over sequences of similar lengths, padded on the right."""

    indices: list[int]  # of its rows among all the sequences
    token_ids: Tensor  # (B,T)
    mask: Tensor  # (B,T), 0 at padding
    states: dict[str, Tensor]  # The head's input (B,T,D) in the "model" and, if that has senses, in its "backbone".
    output: AcrosOutput | None  # None for a plain decoder


@torch.no_grad()
def read_states(
    model: PreTrainedModel,
    sequences: Sequence[Sequence[int]],
    progress: str | None = None,
    batch_tokens: int = TOKENS_A_BATCH,
) -> Iterator[StateBatch]:
    """Yield the last states of `sequences`, longest first, in batches of about `batch_tokens` tokens.

    `model` is an ACROS model or a plain decoder. `progress` is the label of a progress bar, or None for no bar.
    """
    require_head(model)
    check_lengths(model, sequences)
    batches = list(similar_lengths(sequences, batch_tokens))
    for indices in tqdm(batches, progress, disable=not progress, leave=False):
        inputs = pad([sequences[index] for index in indices], model.device)
        if has_senses(model):
            output = model(**inputs, use_cache=False, output_states=True, logits_to_keep=1)
            states = {"model": output.final_states, "backbone": output.base_states}
        else:
            output = None
            states = {"model": head_input(model, **inputs)}
        check_finite(states["model"][inputs["attention_mask"].bool().to(states["model"].device)])
        device = states["model"].device  # With a device_map, the head's is not the embeddings'.
        yield StateBatch(indices, inputs["input_ids"].to(device), inputs["attention_mask"].to(device), states, output)


def states_by_text(
    model: PreTrainedModel, sequences: Sequence[Sequence[int]], progress: str | None = None
) -> Iterator[tuple[int, Tensor]]:
    """Yield the index of each of `sequences`, longest first, and the backbone's states on it in float32: (T,D)."""
    for batch in read_states(backbone_of(model), sequences, progress):
        for index, padded in zip(batch.indices, batch.states["model"], strict=True):
            yield index, padded[: len(sequences[index])].float()


@torch.no_grad()
def read_layers(
    model: PreTrainedModel,
    sequences: Sequence[Sequence[int]],
    progress: str | None = None,
    depths: Sequence[float] = DEPTHS,
) -> Iterator[tuple[list[int], list[Tensor], Tensor]]:
    """Yield batches of `sequences`: their indices, a reader's inputs, each (B,T,...), and the mask of padding."""
    check_lengths(model, sequences)
    for indices in tqdm(list(similar_lengths(sequences, TOKENS_A_BATCH)), progress, disable=not progress, leave=False):
        inputs = pad([sequences[index] for index in indices], model.device)
        base, output = run_without_logits(backbone_of(model), **inputs, output_hidden_states=True)
        check_finite(base[inputs["attention_mask"].bool().to(base.device)])
        yield indices, layers_read(output.hidden_states, base, depths), inputs["attention_mask"]


@dataclass(frozen=True)
class PrefixTree:
    """Sequences that share their common prefixes, and the backbone's last hidden state at each node.

    Attributes:
        ids: Each node's token, (N,).
        states: What the backbone gives its head at each node, (N,D).
        paths: The nodes (T,) of each sequence in this tree, by its index among all the sequences.
    """

    ids: Tensor
    states: Tensor
    paths: dict[int, Tensor]


def read_trees(
    model: PreTrainedModel, sequences: Sequence[Sequence[int]], progress: str | None = None
) -> Iterator[PrefixTree]:
    """Yield trees that together hold each of `sequences` once. The order of `sequences` changes no result.

    Args:
        model: An ACROS model, of which only the backbone runs, or a plain decoder.
        sequences: Token ids.
        progress: The label of a progress bar; by default there is none.
    """
    check_lengths(model, sequences)
    backbone = backbone_of(model)
    longest = max(map(len, sequences), default=0)
    can_branch = keeps_texts_apart(backbone) and takes_any_mask(backbone, longest)
    max_nodes = _max_nodes(model) if can_branch else 0  # With 0, each distinct sequence gets a tree of its own.

    # Sorting brings common prefixes together.
    order = sorted(range(len(sequences)), key=lambda index: list(sequences[index]))
    builder = _TreeBuilder()
    previous = None
    for index in tqdm(order, progress, disable=not progress, leave=False):
        sequence = sequences[index]
        fits = sequence == previous or len(builder.nodes) + len(sequence) <= max_nodes
        if builder.nodes and not fits:
            yield builder.run(backbone, can_branch)
            builder = _TreeBuilder()
        builder.add(index, sequence)
        previous = sequence
    if builder.nodes:
        yield builder.run(backbone, can_branch)


def _max_nodes(model: PreTrainedModel) -> int:
    # GPT-Neo counts its attention window in nodes, whatever the mask.
    window = getattr(backbone_of(model).config, "window_size", None)
    limits = (TREE_SIZE, context_length(model), window)
    return min(limit for limit in limits if limit)


class _TreeBuilder:
    """A tree that is still taking sequences. Nodes are numbered as they come, so a parent precedes its children."""

    def __init__(self) -> None:
        self.nodes: dict[tuple[int, int], int] = {}  # (parent, token) -> node
        self.paths: dict[int, list[int]] = {}

    def add(self, index: int, sequence: Sequence[int]) -> None:
        """Add the nodes of `sequence` that the tree lacks, and keep its path under `index`."""
        path = []
        node = NO_PARENT
        for token in sequence:
            node = self.nodes.setdefault((node, token), len(self.nodes))
            path.append(node)
        self.paths[index] = path

    def run(self, backbone: PreTrainedModel, can_branch: bool) -> PrefixTree:
        """Return the tree with its states. One without branches is a plain sequence, and needs no mask."""
        device = backbone.device
        ids = torch.tensor([token for _, token in self.nodes], device=device)
        inputs = {"input_ids": ids[None]}
        is_one_chain = all(parent == node - 1 for (parent, _), node in self.nodes.items())
        if can_branch and not is_one_chain:
            visible = self._ancestors().to(device)[None]  # (1,N,N)
            inputs["attention_mask"] = additive_mask(visible[None], backbone.dtype)
            inputs["position_ids"] = visible.sum(-1) - 1
        states = head_input(backbone, **inputs)[0]
        check_finite(states)
        paths = {index: torch.tensor(path, device=states.device) for index, path in self.paths.items()}
        return PrefixTree(ids.to(states.device), states, paths)

    def _ancestors(self) -> Tensor:
        """Return, in each node's row, which nodes are itself or its ancestors: (N,N)."""
        visible = torch.eye(len(self.nodes), dtype=torch.bool).numpy()
        for (parent, _), node in self.nodes.items():
            if parent != NO_PARENT:
                visible[node] |= visible[parent]
        return torch.from_numpy(visible)


class WordUse(NamedTuple):
    """The word at the characters `span` of `text`."""

    text: str
    span: Span


def follow_up_states(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    uses: Sequence[WordUse],
    prompts: Sequence[str],
    progress: bool = False,
) -> Tensor:
    """Return the backbone's last state after each use's sentence and each of `prompts`: (n,P,D).

    A prompt has "{}" for the word. A sentence goes through the backbone once, for all its words and prompts.
    """
    texts = [_followed_by(use, prompt) for use in uses for prompt in prompts]
    states = final_states(model, encode_texts(tokenizer, texts), "Follow-up prompts" if progress else None)
    return states.unflatten(0, (len(uses), len(prompts)))


def final_states(model: PreTrainedModel, sequences: Sequence[Sequence[int]], progress: str | None = None) -> Tensor:
    """Return the backbone's state at the end of each of `sequences`, whose common prefixes it reads once: (n,D)."""
    states = {}
    for tree in read_trees(model, sequences, progress):
        for index, path in tree.paths.items():
            states[index] = tree.states[path[-1]].float().clone()  # A view would keep its whole tree alive.
    return torch.stack([states[index] for index in range(len(sequences))])


def _followed_by(use: WordUse, prompt: str) -> str:
    start, end = use.span
    sentence = surroundings(use.text, use.span, FOLLOW_UP_REACH)
    return sentence + follow_up(sentence, prompt, use.text[start:end])


def follow_up(sentence: str, prompt: str, word: str) -> str:
    """Return what to write after `sentence`, to ask `prompt` about `word`."""
    stop = "." if sentence[-1].isalnum() else ""
    return f"{stop} {prompt.format(word)}"


@dataclass(frozen=True)
class Prose:
    """Paragraphs as token ids, and the last states (T,D) of each."""

    token_ids: list[list[int]]
    states: list[Tensor]
    mean: Tensor  # (D,)
    covariance: Tensor  # (D,D)

    def standardised(self, directions: Tensor) -> Tensor:
        """Return `directions` (...,D), scaled so that each one's product with a state has a variance of 1."""
        variances = (directions @ self.covariance.to(directions) * directions).sum(-1, keepdim=True)
        return directions / variances.clamp_min(1e-20).sqrt()


_prose_of: "weakref.WeakKeyDictionary[nn.Module, tuple[Tensor, Prose]]" = weakref.WeakKeyDictionary()


def read_prose(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, progress: bool = False) -> Prose:
    """Return the backbone's states on about 2,000 tokens of prose. They are kept until the backbone changes."""
    backbone = backbone_of(model)
    paragraphs = sample_path("prose.txt").read_text(encoding="utf-8").splitlines()
    length = min(TOKENS_A_PARAGRAPH, context_length(model) or TOKENS_A_PARAGRAPH)
    token_ids = encode_texts(tokenizer, paragraphs, length)

    probe = head_input(backbone, input_ids=torch.tensor([token_ids[0][:PROBE_TOKENS]], device=backbone.device))
    earlier_probe, prose = _prose_of.get(backbone, (None, None))
    if prose is None or earlier_probe is None or not _same_states(earlier_probe, probe):
        prose = _read_paragraphs(backbone, token_ids, progress)
        _prose_of[backbone] = probe, prose
    return prose


def _same_states(first: Tensor, second: Tensor) -> bool:
    return first.device == second.device and torch.equal(first.float(), second.float())


def _read_paragraphs(backbone: PreTrainedModel, token_ids: list[list[int]], progress: bool) -> Prose:
    by_index = dict(states_by_text(backbone, token_ids, "Reading sample prose" if progress else None))
    states = [by_index[index] for index in range(len(token_ids))]
    ordinary = torch.cat([paragraph[1:] for paragraph in states])  # A text's first state is an outlier.
    return Prose(token_ids, states, ordinary.mean(0), ordinary.T.cov())
