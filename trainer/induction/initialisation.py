"""How a pathway starts its training: `start_pathway` chooses.

By default the senses start from the backbone's embeddings, which a short run could never rediscover. Whitened, the
embeddings already order words by meaning. Sense 0 starts as a token's whole whitened embedding. The other senses split
it into facets: the vocabulary is clustered into topics, each topic belongs to one sense, and a token has a topic in so
far as it lies near it. All of this is written into the paper's own sense network, whose hidden layer then holds 2d
units that carry the whitened embedding, and one unit for each topic.

The `quick` preset was tuned on SmolLM2-135M at K = 32, so `fit_to_shape` then scales it to the model.

Shapes: V tokens, d embedding width, D head width, A topics, K senses.
"""

import warnings

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from acros.senses.checks import has_dictionary, is_built, paper_network_of
from acros.senses.dictionary import build_dictionary
from acros.senses.words import whole_words
from acros.trainer.checkpoints import checkpoint_folders
from acros.trainer.induction.arguments import InductionArguments
from acros_common.models.batching import context_length
from acros_common.samples import sample_path
from backbone_acros import head_input
from modeling_acros import AcrosForCausalLM

MOST_TOKENS = 12_000  # the commonest words; rare ones would take most of the topics
FEWEST_TOKENS_PER_DIMENSION = 4
TOPIC_THRESHOLD = 2.0  # in standard deviations: how near a topic a token must be to have it
TOPIC_SHARPNESS = 2.0
WHOLE_EMBEDDING_LENGTH = 0.25  # sense 0's length against a topic's
FULL_WHITENING = 0.5
TOPIC_WHITENING = 0.25  # Topics are half whitened, which moves logits more surely.
CLUSTERING_ROUNDS = 8

TUNED_SENSES = 32
TUNED_STATE_SIZE = 720.0  # An L1 norm, a little above SmolLM2-135M's: Adam moves a query by its rate times this.
PROBE_CHARACTERS = 1000
PROBE_TOKENS = 64
GATE_FLOOR = 0.25  # of the gate's start


def start_pathway(model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, args: InductionArguments) -> str:
    """Apply `sense_init` and `gate_init`, unless the pathway has been trained or is a Backpack's.

    A dictionary is built, if it has not been, and sets its own gate unless the user gave `gate_init`. A start
    that the user asked for and the pathway cannot have is refused.

    Returns:
        What the senses start from, in the model card's words: "embeddings", "random" or "the given weights".
    """
    if has_dictionary(model) and not is_built(model):
        _check_start(
            args, "a dictionary is built from the embeddings", sense_init="embeddings", gate_init=args.gate_init
        )
        build_dictionary(model, tokenizer, args.seed, progress=not args.disable_tqdm)
        if "gate_init" not in args.defaulted:
            nn.init.constant_(model.pathway.gate, args.gate_init)
        return "embeddings"
    if model.config.output_mode == "backpack" and not model.config.training_runs and model.pathway.gate != 0:
        _check_start(args, "a Backpack starts at random, with its gate open", sense_init="random")
        return "random"
    if model.config.training_runs or model.pathway.gate != 0:
        _check_start(args, "this pathway has been initialised already")
        return "the given weights"

    sense_init = args.sense_init
    reason = _obstacle(model) if sense_init == "embeddings" else None
    if reason:
        _check_start(args, f"the senses cannot start from the embeddings, since {reason}", gate_init=args.gate_init)
        warnings.warn(f"the senses start at random, not from the embeddings: {reason}", stacklevel=3)
        sense_init = "random"
    if sense_init == "embeddings":
        start_from_embeddings(model, tokenizer, args.seed)
        if args.preset == "quick":
            fit_to_shape(model, tokenizer, args)
    nn.init.constant_(model.pathway.gate, args.gate_init)
    return sense_init


def _check_start(args: InductionArguments, reason: str, **possible: object) -> None:
    """Refuse a given `sense_init` or `gate_init` other than the `possible` one, unless the run has had its start."""
    if args.resume_from_checkpoint or (not args.overwrite_output_dir and checkpoint_folders(args.output_dir)):
        return
    for name in ("sense_init", "gate_init"):
        value = getattr(args, name)
        if name not in args.defaulted and value != possible.get(name):
            raise ValueError(f"{name}={value!r}, but {reason}; drop --{name}")


def _obstacle(model: AcrosForCausalLM) -> str | None:
    """Return why this model's sense network cannot hold the embeddings, or None if it can."""
    if model.config.num_senses < 2 or model.config.sense_intermediate_scale < 3:
        return "it takes num_senses of 2 or more and sense_intermediate_scale of 3 or more"
    if not _can_carry_its_input(paper_network_of(model.pathway).activation):
        return "it takes a SiLU, GELU or ReLU sense_activation"
    return None


@torch.no_grad()
def start_from_embeddings(model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, seed: int) -> None:
    """Overwrite the sense network's output layers, as the module describes. `seed` is the clustering's."""
    network = paper_network_of(model.pathway)
    up = network.output_up
    down = network.output_down
    width = up.in_features
    ids = _common_tokens(model, tokenizer, width).to(up.weight.device)

    network.block_down.weight.zero_()
    features = network.features(model.get_input_embeddings()(ids.to(model.device)).to(ids.device))  # (V,d)
    mean = features.mean(0)
    whiten = _whitening(features, FULL_WHITENING)
    whitened = (features - mean) @ whiten

    # A sense acts through the head, so it is written in the head's space. With tied weights the map is near identity.
    head_rows = F.normalize(model.get_output_embeddings().weight[ids].float(), dim=-1)  # (V,D)
    regression = whitened.T @ (head_rows - head_rows.mean(0)) / len(ids)  # (d,D)
    embedding_to_head = regression @ _whitening(head_rows, FULL_WHITENING)
    topic_to_head = regression @ _whitening(head_rows, TOPIC_WHITENING)

    generator = torch.Generator().manual_seed(seed)
    topics = _cluster(whitened, up.out_features - 2 * width, generator)  # (A,d)
    groups = _cluster(topics, model.config.num_senses - 1, generator)  # (K-1,d)
    sense_of_topic = 1 + (topics @ groups.T).argmax(1)

    _write_hidden_layer(up, mean, whiten, topics)
    topic_vectors = F.normalize(topics @ topic_to_head, dim=-1)  # (A,D)
    _write_output_layer(down, embedding_to_head, topic_vectors, sense_of_topic)
    mean_hidden = network.activation(up(features)).mean(0)
    down.bias.copy_(-down.weight @ mean_hidden)  # No direction that all tokens share.


def _can_carry_its_input(activation: nn.Module) -> bool:
    """f(x) - f(-x) = x for SiLU, GELU and ReLU, so two units carry one coordinate through the activation."""
    if list(activation.parameters()):
        return False
    inputs = torch.linspace(-3, 3, 7)
    return torch.allclose(activation(inputs) - activation(-inputs), inputs, atol=1e-3)


def _common_tokens(model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, width: int) -> Tensor:
    """The ids (V,) of the commonest whole words; or of any tokens, if the words are too few to whiten `width`."""
    fewest = FEWEST_TOKENS_PER_DIMENSION * width
    ids = list(whole_words(tokenizer))
    if len(ids) <= fewest:
        ids = list(range(len(model.get_input_embeddings().weight)))
    return torch.tensor(ids[: max(MOST_TOKENS, fewest)])


def _write_hidden_layer(layer: nn.Linear, mean: Tensor, whiten: Tensor, topics: Tensor) -> None:
    """Make the units read each whitened coordinate, its negative, and how far each topic is past its threshold."""
    readers = torch.cat([whiten.T, -whiten.T, TOPIC_SHARPNESS * topics @ whiten.T])
    layer.weight.copy_(readers)
    layer.bias.copy_(-readers @ mean)
    layer.bias[2 * layer.in_features :] -= TOPIC_SHARPNESS * TOPIC_THRESHOLD


def _write_output_layer(
    layer: nn.Linear, embedding_to_head: Tensor, topic_vectors: Tensor, sense_of_topic: Tensor
) -> None:
    """Make the embedding's units write to sense 0, and each topic's unit write its vector to its own sense."""
    width, head_width = embedding_to_head.shape
    writers = layer.weight.zero_().view(-1, head_width, layer.in_features)  # (K,D,hidden)
    writers[0, :, : 2 * width] = WHOLE_EMBEDDING_LENGTH * torch.cat([embedding_to_head, -embedding_to_head]).T
    topic_units = torch.arange(2 * width, layer.in_features)
    writers[sense_of_topic, :, topic_units] = topic_vectors / TOPIC_SHARPNESS


def _whitening(rows: Tensor, power: float) -> Tensor:
    """The covariance of `rows` to the power -`power`, leaving out directions that they do not use."""
    covariance = rows.T.cov().cpu().double()
    variances, axes = torch.linalg.eigh(covariance)
    is_used = variances > 1e-4 * variances.median()
    scales = torch.where(is_used, variances.clamp_min(1e-30) ** -power, 0)
    return (axes * scales @ axes.T).to(rows)


def _cluster(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The unit centres of spherical k-means. Euclidean k-means puts most whitened tokens into one cluster."""
    rows = F.normalize(rows, dim=-1)
    order = torch.randperm(len(rows), generator=generator)
    order = order.repeat(1 + count // len(rows))  # There may be more clusters than rows.
    centres = rows[order[:count]]
    for _ in range(CLUSTERING_ROUNDS):
        nearest = (rows @ centres.T).argmax(1)
        sums = (1e-6 * centres).index_add(0, nearest, rows)  # An empty cluster keeps its centre.
        centres = F.normalize(sums, dim=-1)
    return centres


@torch.no_grad()
def fit_to_shape(model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, args: InductionArguments) -> None:
    """Scale down the contextualization layer and the default learning rates, and give the gate a floor, as needed.

    Large states would saturate the senses' attention, so that most words could not be edited. With few senses, the
    diversity loss would wear sense 0 down while the gate is closed.
    """
    attention_scale = min(1.0, TUNED_STATE_SIZE / _state_size(model, tokenizer))
    sense_scale = min(1.0, model.config.num_senses / TUNED_SENSES)
    model.pathway.contextualization.weight.mul_(attention_scale)

    preset = args.presets[args.preset]
    args.set_defaults(
        learning_rate=_rounded(preset["learning_rate"] * attention_scale),
        sense_learning_rate=_rounded(preset["sense_learning_rate"] * sense_scale),
    )
    is_scaled = attention_scale < 1 or sense_scale < 1
    if is_scaled and args.gate_init > 0:
        args.set_defaults(min_gate=GATE_FLOOR * args.gate_init)


def _rounded(learning_rate: float) -> float:
    """To two digits, so that every process and every resumed run gets one value."""
    return float(f"{learning_rate:.2g}")


def _state_size(model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase) -> float:
    """The median L1 norm of the backbone's last states, on a sample of prose."""
    text = sample_path("prose.txt").read_text(encoding="utf-8")[:PROBE_CHARACTERS]
    length = min(PROBE_TOKENS, context_length(model) or PROBE_TOKENS)
    ids = tokenizer(text)["input_ids"][:length]
    states = head_input(model.backbone, input_ids=torch.tensor([ids], device=model.device))
    return states.float().abs().sum(-1).median().item()
