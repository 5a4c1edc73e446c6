"""Dictionary senses, our alternative to training the paper's sense network. They need the backbone and a page of prose.

A word's embedding is a sum of its meanings (Arora et al., 2018), which many words share. `build_dictionary` finds them:

1. Whiten the embeddings, so that a cosine between two of them measures shared meaning.
2. Learn atoms there by sparse coding, and write them into the sense network.
3. Open the gate a little, so that the senses can be edited and the predictions stay the backbone's.
4. If the pathway has a reader, give it the atoms and its first weights. Induction trains it.

Shapes: W words, A atoms, d the width of the embeddings, D that of the head, N tokens, T those of one paragraph,
V vocabulary.
"""

import copy
import weakref
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm.auto import trange
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import dictionary_of, has_dictionary, has_reader, has_senses, reader_of, tokenizer_for
from acros.senses.last_states import Prose, read_layers, read_prose
from acros.senses.sense_reader import untrained_pathway
from acros.senses.words import dictionary_words
from acros_common.models.losses import position_blocks
from modeling_acros import AcrosForCausalLM, DictionarySenseNetwork, SensePathway
from reader_acros import ContextReader

MEMBERSHIP_POWER = 3  # A word counts toward an atom by their cosine to this power, so the nearest dominate.
FEWEST_WORDS = 2

WHITENING_POWER = 0.45  # 0.5 would make all directions equal, those of spelling too.
SMALLEST_VARIANCE = 1e-3  # as a share of the median; a direction that words do not use must not be blown up

CODING_ROUNDS = 10
ATOMS_A_WORD = 3  # With more, atoms are spent on spelling.
INERTIA = 1e-3  # An atom that no word uses stays where it is.
STARTING_NOISE = 1e-3  # Parts atoms that start at the same word.

STEP_SHARE = 0.2  # of the gate that is best on the sample. The sample is small, and other text wants less.
KEY_SIZE = 1.0  # of a key's coordinates, at the start
READER_NOISE = 1e-3  # its first weights' standard deviation
SMALLEST_SPREAD = 1e-6


@torch.no_grad()
def build_dictionary(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase | None = None, seed: int = 42, progress: bool = True
) -> AcrosForCausalLM:
    """Return `model` with dictionary senses. It needs no corpus and no training.

    Args:
        model: A plain decoder, which is wrapped; or an ACROS model with `sense_network="dictionary"`, whose pathway is
            written anew.
        tokenizer: By default the one that came with the model.
        seed: For the atoms' initialisation. The default is the Trainer's, so `acros induce` builds the same.

    Example:
        >>> decoder, tokenizer = acros.load_model("HuggingFaceTB/SmolLM2-135M")
        >>> model = acros.build_dictionary(decoder, tokenizer)
        >>> model.save_pretrained("runs/mine")
    """
    if not has_senses(model):
        model = AcrosForCausalLM.from_backbone(model, sense_network="dictionary")
    if not has_dictionary(model):
        raise ValueError("this model has the paper's sense network; build a dictionary on its model.backbone")
    if has_reader(model) and model.config.training_runs:
        raise ValueError("this would discard the model's trained reader; build a dictionary on its model.backbone")
    tokenizer = tokenizer_for(model, tokenizer)
    vocabulary = Vocabulary(model, tokenizer)

    prose = read_prose(model, tokenizer, progress)
    find_atoms = partial(learn_atoms, count=model.config.num_atoms, seed=seed, progress=progress)
    _write_atoms(model, dictionary_of(model.pathway), vocabulary, prose, find_atoms)
    _start_attention(model, prose, seed)
    _open_gate(model, prose)
    if has_reader(model):
        reader = reader_of(model.pathway)
        reader.atoms.copy_(vocabulary.atoms_of(dictionary_of(model.pathway)))
        _standardise_reader(model, reader, prose)
        _start_reader(reader, seed)
    model.tokenizer = tokenizer
    return model


@torch.no_grad()
def dictionary_control(
    model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, seed: int = 0
) -> dict[str, SensePathway]:
    """Return the control for `model`'s dictionary, by its name.

    That is "untrained", the same pathway with the reader that training starts from; or without a reader,
    "random-atoms", a dictionary that is built in the same way from random directions.
    """
    if has_reader(model):
        control = copy.deepcopy(model.pathway)
        _start_reader(reader_of(control), seed)
        return {"untrained": control}

    def find_atoms(words: Tensor) -> Tensor:
        return random_atoms(model.config.num_atoms, words.shape[1], seed).to(words)

    control = untrained_pathway(model, seed)
    _write_atoms(model, dictionary_of(control), Vocabulary(model, tokenizer), read_prose(model, tokenizer), find_atoms)
    return {"random-atoms": control}


class Vocabulary:
    """The English words that atoms are found in, and that name meanings: all the tokenizer's, or these `words`.

    Attributes:
        token_ids, spellings: Theirs.
        space: The whitening of their embeddings.
        places: Their unit vectors in that, (W,d).
    """

    @torch.no_grad()
    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, words: dict[int, str] | None = None
    ) -> None:
        words = dictionary_words(tokenizer) if words is None else words
        if len(words) < FEWEST_WORDS:
            raise ValueError("this tokenizer has no tokens that are whole words, to name senses by; use another model")
        self.token_ids, self.spellings = list(words), list(words.values())
        embeddings = embeddings_of(model, self.token_ids)
        self.space = _space_of(model, embeddings)
        self.places = self.space.directions(embeddings)

    def atoms_of(self, network: DictionarySenseNetwork) -> Tensor:
        """Return the atoms of `network` as unit vectors among the `places`: (A,d)."""
        return F.normalize(network.reader.weight.detach().to(self.places) @ self.space.colouring, dim=-1)


def _write_atoms(
    model: AcrosForCausalLM,
    network: DictionarySenseNetwork,
    vocabulary: Vocabulary,
    prose: Prose,
    find_atoms: Callable[[Tensor], Tensor],
) -> None:
    """`find_atoms` takes the words' directions (W,d), and returns atoms (A,d)."""
    space, words = vocabulary.space, vocabulary.places
    atoms = find_atoms(words)

    weight = atoms @ space.whitening
    network.reader.weight.copy_(weight)
    network.reader.bias.copy_(-weight @ space.mean)

    # In the head's space, an atom is the direction that raises its own words.
    head_rows = model.get_output_embeddings().weight[vocabulary.token_ids].to(prose.mean)
    membership = (atoms @ words.T).clamp_min(0) ** MEMBERSHIP_POWER  # (A,W)
    directions = membership.to(head_rows) @ (head_rows - head_rows.mean(0))
    network.atoms.copy_(prose.standardised(directions))
    network.state_mean.copy_(prose.mean)


def embeddings_of(model: PreTrainedModel, token_ids: Tensor | Sequence[int]) -> Tensor:
    """Return the input embeddings of tokens as unit vectors in float32: (...) to (...,d)."""
    embed = model.get_input_embeddings()
    ids = torch.as_tensor(token_ids, device=embed.weight.device)
    return F.normalize(embed(ids).float(), dim=-1)


class WordSpace:
    """The whitening of the unit `embeddings` (W,d) of common words.

    Attributes:
        mean: Theirs, (d,).
        whitening: Their covariance to the power -`WHITENING_POWER`, (d,d).
        colouring: Its inverse.
    """

    def __init__(self, embeddings: Tensor) -> None:
        self.mean = embeddings.mean(0)
        variances, axes = torch.linalg.eigh(embeddings.T.cov().cpu().double())
        floor = SMALLEST_VARIANCE * max(variances.median(), SMALLEST_VARIANCE * variances.mean())
        scales = variances.clamp_min(floor) ** -WHITENING_POWER
        self.whitening = (axes * scales @ axes.T).to(embeddings)
        self.colouring = (axes / scales @ axes.T).to(embeddings)

    def directions(self, embeddings: Tensor) -> Tensor:
        """Return unit embeddings as unit vectors of this space: (...,d) to (...,d)."""
        return F.normalize(self._whitened(embeddings), dim=-1)

    def turned(self, embeddings: Tensor, change: Tensor) -> Tensor:
        """Return the unit embeddings (...,d) whose directions are those of `embeddings`, plus `change` (d,)."""
        whitened = self._whitened(embeddings)
        directions = F.normalize(F.normalize(whitened, dim=-1) + change, dim=-1)
        lengths = whitened.norm(dim=-1, keepdim=True)
        return F.normalize(lengths * directions @ self.colouring + self.mean, dim=-1)

    def _whitened(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.mean) @ self.whitening


_spaces: "weakref.WeakKeyDictionary[nn.Module, tuple[list[float], WordSpace]]" = weakref.WeakKeyDictionary()


def _space_of(model: PreTrainedModel, embeddings: Tensor) -> WordSpace:
    """Whitening takes seconds on a wide model, so it is kept until the embeddings change."""
    checksum = embeddings.sum(0).tolist()
    earlier, space = _spaces.get(model, (None, None))
    if space is None or earlier != checksum or space.mean.device != embeddings.device:
        space = WordSpace(embeddings)
        _spaces[model] = checksum, space
    return space


def learn_atoms(words: Tensor, count: int, seed: int, progress: bool = False) -> Tensor:
    """Return `count` unit atoms (A,d), such that each of the unit vectors `words` (W,d) is near a sum of a few."""
    order = torch.randperm(len(words), generator=torch.Generator().manual_seed(seed))
    starts = order.repeat(1 + count // len(words))[:count]  # There may be more atoms than words.
    noise = STARTING_NOISE * random_atoms(count, words.shape[1], seed).to(words)
    atoms = F.normalize(words[starts] + noise, dim=-1)

    inertia = INERTIA * torch.eye(count).to(words)
    for _ in trange(CODING_ROUNDS, desc="Finding atoms", disable=not progress, leave=False):
        codes = _matching_pursuit(words, atoms)
        best_fit = torch.linalg.solve(codes.T @ codes + inertia, codes.T @ words + inertia @ atoms)
        atoms = F.normalize(best_fit, dim=-1)
    return atoms


def random_atoms(count: int, width: int, seed: int) -> Tensor:
    """Return `count` random unit vectors: (A,d)."""
    generator = torch.Generator().manual_seed(seed)
    return F.normalize(torch.randn(count, width, generator=generator), dim=-1)


def _matching_pursuit(words: Tensor, atoms: Tensor) -> Tensor:
    """Return each word's amount of each atom, (W,A). None is negative, since a topic's opposite means nothing."""
    overlaps = atoms @ atoms.T
    unexplained = words @ atoms.T  # What is left of each word, along each atom.
    codes = torch.zeros_like(unexplained)
    for _ in range(ATOMS_A_WORD):
        amounts, nearest = unexplained.masked_fill(codes > 0, 0).max(1, keepdim=True)
        amounts = amounts.clamp_min(0)
        codes.scatter_add_(1, nearest, amounts)
        unexplained -= amounts * overlaps[nearest[:, 0]]
    return codes


def _start_attention(model: AcrosForCausalLM, prose: Prose, seed: int) -> None:
    """Make every sense attend evenly to the past. Only the queries are zero, so that training can move both halves."""
    layer = model.pathway.contextualization
    queries, keys = layer.weight.chunk(2)
    state_length = torch.cat(prose.states).norm(dim=-1).median().item()
    drawn = torch.randn(keys.shape, generator=torch.Generator().manual_seed(seed))
    keys.copy_(KEY_SIZE * drawn / state_length)
    queries.zero_()
    nn.init.zeros_(layer.bias)


def _standardise_reader(model: AcrosForCausalLM, reader: ContextReader, prose: Prose) -> None:
    inputs = []
    for _, layers, mask in read_layers(model, prose.token_ids):
        if [layer.shape[2:] for layer in layers] != [(width,) for width in reader.widths]:
            raise ValueError("a reader cannot read this backbone's hidden states; use the dictionary preset")
        states = torch.cat([layer.to(reader.centre) for layer in layers], dim=-1)
        inputs.append(states[:, 1:][mask[:, 1:].bool().to(states.device)])  # A text's first state is an outlier.
    spread, centre = torch.std_mean(torch.cat(inputs), dim=0)
    reader.centre.copy_(centre)
    reader.spread.copy_(spread.clamp_min(SMALLEST_SPREAD))


def _start_reader(reader: ContextReader, seed: int) -> None:
    """Attention starts nearly even, and meanings as faint noise."""
    generator = torch.Generator().manual_seed(seed)
    for layer in (reader.own, reader.previous, reader.queries, reader.keys, reader.values):
        size = layer.in_features**-0.5 if layer is reader.keys else READER_NOISE
        layer.weight.copy_(size * torch.randn(layer.weight.shape, generator=generator))
        layer.bias.zero_()


def _open_gate(model: AcrosForCausalLM, prose: Prose) -> None:
    """Set the gate by a short Newton step from 0 on the loss of `prose`. The attention must be even."""
    head = model.get_output_embeddings().weight
    states = torch.cat([paragraph[:-1] for paragraph in prose.states]).to(head.device)
    mixtures = torch.cat([_even_mixture(model, ids[:-1]) for ids in prose.token_ids]).to(head)
    labels = torch.cat([torch.tensor(ids[1:]) for ids in prose.token_ids]).to(head.device)

    descent = 0.0
    curvature = 0.0
    for block in position_blocks(model, states):
        probabilities = model.logits_of(states[block]).float().softmax(-1)
        shifts = (mixtures[block] @ head.T).float()  # of the logits, per unit of gate: (N,V)
        shifts -= (probabilities * shifts).sum(-1, keepdim=True)
        descent += shifts.gather(1, labels[block, None]).sum().item()
        curvature += (probabilities * shifts.square()).sum().item()
    model.pathway.gate.fill_(STEP_SHARE * descent / curvature)


def _even_mixture(model: AcrosForCausalLM, token_ids: list[int]) -> Tensor:
    """Equation 1 under even attention: the running mean of the tokens' summed senses, (T,D)."""
    senses = model.senses_of(torch.tensor(token_ids)).sum(1)
    counts = torch.arange(1, len(senses) + 1, device=senses.device)
    return senses.cumsum(0) / counts[:, None]
