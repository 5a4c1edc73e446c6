"""The method "supervised": a small network, trained on SemCor, that reads a frozen model's states.

It gives each word a context, as `evidence.py` does with fixed weights, and says which traits its meaning should have:
its category, its synset, or a broader one. scripts/fit_supervised_reader.py trains it.

Shapes: n words, N all their meanings, P parts of a context, D the model's width, T tokens of a passage.
"""

import functools
import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros.senses.checks import backbone_of
from acros.senses.last_states import WordUse, read_layers, read_prose
from acros.senses.passages import LEAD
from acros.wsd.evidence import ONE_PASS_WEIGHTS, TOKENS_AFTER, MeaningReader, words_by_text
from acros.wsd.question import GlossScores, WsdQuestion
from acros.wsd.wordnet import Meaning, Synset, WordNet

READERS = Path(__file__).with_name("readers")
SAME_MODEL = 0.08  # The most by which its mean state on prose differs from the reader's model's, in deviations.

DEPTHS = (1 / 3, 1 / 2, 2 / 3, 5 / 6)  # of the blocks that are read beside the head's input
PARTS = 10
PARTS_OF_ONE_PASS = [5, 4, 8, 9]  # the places of `context_parts` among them
HIDDEN_WIDTH = 192
TRAIT_WIDTH = 64
GAIN = 0.3
COUNT_GAIN = 0.1
# Among meanings that SemCor never tags, WordNet lists the commoner first. SemCor cannot teach this weight.
ORDER_WEIGHT = 0.5


def read_contexts(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, questions: Sequence[WsdQuestion], progress: bool = False
) -> Tensor:
    """Return the states around each question's word, (n,P,D), from one pass over each distinct passage."""
    uses = [question.passage or question.use for question in questions]
    led = [WordUse(LEAD + text, (start + len(LEAD), end + len(LEAD))) for text, (start, end) in uses]
    numbers, words = words_by_text(tokenizer, led)

    contexts = torch.empty(len(uses), PARTS, model.config.get_text_config().hidden_size)
    sequences = [its_words[0].ids for its_words in words]
    for indices, layers, _ in read_layers(model, sequences, "Passages" if progress else None, DEPTHS):
        for row, index in enumerate(indices):
            states = [layer[row, : len(sequences[index])].float().cpu() for layer in layers]
            contexts[numbers[index]] = _parts(states, [word.positions for word in words[index]])
    return contexts


def _parts(layers: Sequence[Tensor], words: Sequence[range]) -> Tensor:
    """A word's own state in each of the `layers` (T,D), the one before it, those after it, and the passage's mean."""
    _, middle, upper, _, head = layers
    first, last = torch.tensor([(positions[0], positions[-1]) for positions in words]).T
    after = (last[:, None] + 1 + torch.arange(TOKENS_AFTER)).clamp_max(len(head) - 1)
    around = [head[first - 1], middle[after[:, 0]], upper[after].mean(1), head[after].mean(1)]
    return torch.stack([*(layer[last] for layer in layers), *around, head[1:].mean(0).expand(len(words), -1)], dim=1)


def traits_of(wordnet: WordNet, meaning: Meaning) -> list[str]:
    """Return the names of what `meaning` shares with others, so that those which SemCor lacks can be learned too."""
    synset = wordnet.synset_of(meaning.key or "")
    spelling = "capitalised" if wordnet.is_capitalised(meaning) else "lower case"
    traits = [f"category {synset.category}", meaning.pos or "", spelling, _name(synset)]
    links = ("@", "@i", "&") if "%5" in (meaning.key or "") else ("@", "@i")  # Such an adjective has a head synset.
    while above := [pointer for pointer in synset.pointers if pointer[0] in links]:
        synset, links = wordnet.synset(*above[0][1:]), ("@", "@i")
        if _name(synset) in traits:  # WordNet has one loop.
            break
        traits.append(_name(synset))
    return traits


def _name(synset: Synset) -> str:
    """Offsets differ between copies of WordNet."""
    return f"{synset.category} {synset.words[0]} {synset.definition[:12]}"


class SupervisedReader(nn.Module):
    """Scores WordNet's meanings for one model, whose states are `width` wide. It knows the `traits` that it is given.

    Attributes:
        centre, spread: The mean and the deviation of each input on SemCor, (P,D).
        prose_mean: The model's mean last state on the sample prose, by which the model is known, (D,).
        temperature: Fitted on held-out documents.
    """

    centre: Tensor
    spread: Tensor
    prose_mean: Tensor
    temperature: Tensor

    def __init__(self, width: int, traits: Sequence[str], dropout: float = 0.0) -> None:
        super().__init__()
        self.rows = {trait: row for row, trait in enumerate(traits)}
        self.dropout = dropout
        self.hidden = nn.Linear(PARTS * width, HIDDEN_WIDTH)
        self.output = nn.Linear(HIDDEN_WIDTH, width + TRAIT_WIDTH + 1)
        self.traits = nn.EmbeddingBag(len(traits), TRAIT_WIDTH, mode="sum")
        self.part_weights = nn.Parameter(torch.tensor(ONE_PASS_WEIGHTS))
        self.register_buffer("centre", torch.zeros(PARTS, width))
        self.register_buffer("spread", torch.ones(PARTS, width))
        self.register_buffer("prose_mean", torch.zeros(width))
        self.register_buffer("temperature", torch.ones(()))
        self.trait_rows = functools.lru_cache(maxsize=50_000)(self._trait_rows)

    def forward(
        self, contexts: Tensor, words: Tensor, vectors: Tensor, traits: Sequence[Sequence[int]], counts: Tensor
    ) -> Tensor:
        """Return each meaning's score, (N,).

        Args:
            contexts: From `read_contexts`, (n,P,D).
            words: The index of each meaning's word, (N,).
            vectors: Each meaning's, from `GlossVectors`, (N,D).
            traits: Each meaning's `trait_rows`.
            counts: Each meaning's tags in SemCor, (N,).
        """
        deviations = contexts - self.centre
        inputs = F.rms_norm(deviations / self.spread, deviations.shape[-1:]).flatten(1)
        hidden = F.gelu(GAIN * self.hidden(F.dropout(inputs, self.dropout, self.training)))
        direction, wanted, count_weight = self.output(hidden).split([vectors.shape[1], TRAIT_WIDTH, 1], dim=-1)
        direction = direction + self.part_weights @ deviations[:, PARTS_OF_ONE_PASS]

        starts = torch.tensor([0, *map(len, traits[:-1])]).cumsum(0)
        own = self.traits(torch.tensor([row for rows in traits for row in rows], dtype=torch.long), starts)
        prior = (1 + COUNT_GAIN * count_weight[words, 0]) * counts.log1p()
        return ((direction[words] * vectors).sum(-1) + (wanted[words] * own).sum(-1) + prior) / self.temperature

    @torch.no_grad()
    def scores(self, reader: MeaningReader, questions: Sequence[WsdQuestion], progress: bool = False) -> GlossScores:
        """Return the score of every meaning of every question, as a logit."""
        if reader.wordnet is None:
            raise ValueError("the method 'supervised' knows only WordNet's meanings; use 'gloss-fit' for your own")
        sizes = [len(question.meanings) for question in questions]
        meanings = [meaning for question in questions for meaning in question.meanings]
        scores = self(
            read_contexts(reader.backbone, reader.tokenizer, questions, progress),
            torch.repeat_interleave(torch.tensor(sizes)),
            reader.vectors_of(meanings),
            [self.trait_rows(reader.wordnet, meaning) for meaning in meanings],
            torch.tensor([float(meaning.count or 0) for meaning in meanings]),
        )
        scores += torch.tensor([prior for question in questions for prior in _order_priors(question.meanings)])
        return [its_scores.tolist() for its_scores in scores.split(sizes)]

    def _trait_rows(self, wordnet: WordNet, meaning: Meaning) -> list[int]:
        return [self.rows[trait] for trait in traits_of(wordnet, meaning) if trait in self.rows]

    def save(self, path: Path) -> None:
        """Write it to a safetensors file, in float16."""
        tensors = {name: tensor.half() for name, tensor in self.state_dict().items()}
        save_file(tensors, path, {"traits": json.dumps(list(self.rows), separators=(",", ":"))})

    @classmethod
    def load(cls, path: Path) -> "SupervisedReader":
        """Return the reader that `save` wrote."""
        with safe_open(path, "pt") as file, torch.random.fork_rng([]):
            reader = cls(len(file.get_tensor("prose_mean")), json.loads(file.metadata()["traits"]))
            reader.load_state_dict({name: file.get_tensor(name) for name in reader.state_dict()})
        return reader.eval()


def _order_priors(meanings: Sequence[Meaning]) -> list[float]:
    tagged = Counter((one.lemma, one.pos) for one in meanings if one.count)
    places = [1 if one.count else max((one.number or 1) - tagged[one.lemma, one.pos], 1) for one in meanings]
    return [-ORDER_WEIGHT * math.log(place) for place in places]


def supervised_reader(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> SupervisedReader | None:
    """Return the reader that was trained on `model`'s backbone, if there is one. Its states tell, not its name."""
    width = backbone_of(model).config.get_text_config().hidden_size
    for reader in _readers(READERS):
        if len(reader.prose_mean) == width:
            prose = read_prose(model, tokenizer)
            distances = (prose.mean.cpu() - reader.prose_mean) / prose.covariance.diagonal().sqrt().cpu()
            if distances.square().mean().sqrt() < SAME_MODEL:
                return reader
    return None


@functools.cache
def _readers(folder: Path) -> list[SupervisedReader]:
    return [SupervisedReader.load(path) for path in sorted(folder.glob("*.safetensors"))]
