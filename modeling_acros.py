"""ACROS: a gated sense pathway beside a frozen decoder (Cruz and Aji, arXiv:2605.28669, section 3).

`SensePathway.forward` is the method. This file and those that it imports travel with every checkpoint, so they
need only torch and what comes with Transformers.

Shapes: B batch, T new tokens, J all positions so far (cached ones too), Q the positions that are asked for,
K senses, D the width of the backbone's head, U distinct tokens, A atoms of a dictionary.
"""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForCausalLM, GenerationMixin, PreTrainedModel
from transformers.activations import ACT2FN
from transformers.cache_utils import Cache, DynamicCache
from transformers.modeling_outputs import CausalLMOutputWithPast

try:  # In a checkpoint the files form a package; installed, they are top-level modules.
    from .backbone_acros import (
        CACHE_NAME,
        Head,
        KeptLogits,
        Packing,
        TokenBatch,
        WrapsBackbone,
        auto_class_of,
        check_backbone,
        run_with_head_input,
    )
    from .cache_acros import SenseCacheLayer, cached_length, given_cache
    from .configuration_acros import AcrosConfig
    from .hub_acros import push  # noqa: F401  Transformers 5.0 copies only the files that this one imports.
    from .origin_acros import is_quantized
    from .reader_acros import ContextReader, largest_shares, layers_read
    from .saving_acros import AcrosPreTrainedModel, load_backbone, origin_of
    from .storage_acros import Kind  # noqa: F401
except ImportError:
    from backbone_acros import (
        CACHE_NAME,
        Head,
        KeptLogits,
        Packing,
        TokenBatch,
        WrapsBackbone,
        auto_class_of,
        check_backbone,
        run_with_head_input,
    )
    from cache_acros import SenseCacheLayer, cached_length, given_cache
    from configuration_acros import AcrosConfig
    from origin_acros import is_quantized
    from reader_acros import ContextReader, largest_shares, layers_read
    from saving_acros import AcrosPreTrainedModel, load_backbone, origin_of

QUERY_BLOCK = 128  # C is computed for this many positions at a time.


def sense_weights(
    queries: Tensor, keys: Tensor, at: Tensor, documents: Tensor, shares: Tensor | None, scales: Tensor | None
) -> Tensor:
    """Equation 11: return C, (B,K,Q,J), the weight that each position gives each sense in its own document's past.

    `queries`, (B,K,Q,D/K), stand at the positions `at`, (Q,). `SenseAttention` describes the other arguments.
    """
    length = keys.shape[2]
    is_later = torch.arange(length, device=at.device) > at[:, None]
    in_another_document = documents[:, at, None] != documents[:, None, :length]
    unseen = is_later | in_another_document  # (B,Q,J)

    scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    weights = scores.masked_fill_(unseen[:, None], -torch.inf).softmax(-1)
    if shares is not None:
        weights = weights * shares
    if scales is not None:
        weights = weights * scales[:, :, None, :length]
    return weights


class SenseAttention(NamedTuple):
    """What C is computed from. All of C is quadratic in the text's length, so its rows are made on request."""

    queries: Tensor  # (B,K,T,D/K)
    keys: Tensor  # (B,K,J,D/K)
    documents: Tensor  # (B,J): each position's document, and -1 for padding
    shares: Tensor | None  # (B,K,T,1): a Backpack's convex weights over senses
    scales: Tensor | None  # (B,K,J): an edit's factor for each sense of each position

    @property
    def past(self) -> int:
        """The number of cached positions, J - T."""
        return self.keys.shape[2] - self.queries.shape[2]

    def weights(self, positions: Tensor, length: int | None = None) -> Tensor:
        """Return the rows of C, (B,K,Q,J), for `positions` among the new tokens. `length` keeps only the first keys."""
        shares = None if self.shares is None else self.shares[:, :, positions]
        queries = self.queries[:, :, positions]
        keys = self.keys[:, :, :length]
        return sense_weights(queries, keys, self.past + positions, self.documents, shares, self.scales)

    def in_blocks(self, positions: Tensor, mix: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `mix` of the rows of C at `positions`, (B,Q,...), without ever holding all of C."""

        def mix_block(block: Tensor) -> Tensor:
            length = self.past + int(block.max()) + 1  # Later keys have no weight.
            return mix(self.weights(block, length))

        blocks = positions.split(QUERY_BLOCK)
        if len(blocks) > 1 and torch.is_grad_enabled():  # Recomputing C in the backward pass keeps memory linear in T.
            mixtures = [checkpoint(mix_block, block, use_reentrant=False) for block in blocks]
        else:
            mixtures = [mix_block(block) for block in blocks]
        return torch.cat(mixtures, dim=1)

    def mix(self, positions: Tensor, vectors: Tensor, index: Tensor, strengths: Tensor | None = None) -> Tensor:
        """Return Σ C E, (B,Q,D), where E is `vectors[index]` times `strengths`, both (B,K,J).

        Each vector's weights are added up first, so E is never formed.
        """

        def mix_block(weights: Tensor) -> Tensor:
            batch_size, _, num_queries, length = weights.shape
            if strengths is not None:
                weights = weights * strengths[:, :, None, :length]
            weights = weights.transpose(1, 2).flatten(2)  # (B,Q,K*J)
            places = index[:, :, :length].flatten(1)[:, None].expand_as(weights)
            totals = weights.new_zeros(batch_size, num_queries, len(vectors)).scatter_add_(-1, places, weights)
            return totals.to(vectors.dtype) @ vectors

        return self.in_blocks(positions, mix_block)


class SenseNetwork(nn.Module):
    """Equation 9: E, a token's K sense vectors (...,K,D), from its embedding (...,width) alone.

    A sense network also says what the cache keeps of a token, its `code`. Here that is the vectors themselves.
    """

    def __init__(self, config: AcrosConfig, width: int, head_width: int) -> None:
        super().__init__()
        hidden_width = config.sense_intermediate_scale * width
        self.shape = (config.num_senses, head_width)
        self.activation = ACT2FN[config.sense_activation]
        self.input_norm = nn.LayerNorm(width, config.sense_norm_eps)
        self.block_norm = nn.LayerNorm(width, config.sense_norm_eps)
        self.output_norm = nn.LayerNorm(width, config.sense_norm_eps)
        self.block_up = nn.Linear(width, 4 * width)
        self.block_down = nn.Linear(4 * width, width)
        self.output_up = nn.Linear(width, hidden_width)
        self.output_down = nn.Linear(hidden_width, config.num_senses * head_width)

    def features(self, embeddings: Tensor) -> Tensor:
        """Return what the final MLP reads: the embeddings after one residual block and a LayerNorm, (...,width)."""
        embeddings = embeddings.to(self.input_norm.weight.dtype)
        residual = embeddings + self.input_norm(embeddings)
        hidden = self.activation(self.block_up(self.block_norm(residual)))
        return self.output_norm(residual + self.block_down(hidden))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Return the senses of embeddings: (...,width) to (...,K,D)."""
        hidden = self.activation(self.output_up(self.features(embeddings)))
        return self.output_down(hidden).unflatten(-1, self.shape)

    def encode(self, embeddings: Tensor) -> Tensor:
        """Return the codes of embeddings: (...,width) to (...,K,D)."""
        return self(embeddings)

    def decode(self, codes: Tensor) -> Tensor:
        """Return the senses that codes stand for, (...,K,D)."""
        return codes

    def mixture(self, attention: SenseAttention, senses: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        """Equation 1: return M = Σ C E, (B,Q,D), at `positions` among the new tokens.

        `senses`, (U,K,D), has each distinct token once, and `rows`, (B,J), is each position's row in it.
        """
        num_senses = senses.shape[1]
        vectors = senses.flatten(0, 1)  # (U*K,D)
        index = rows[:, None] * num_senses + torch.arange(num_senses, device=rows.device)[:, None]  # (B,K,J)
        if len(positions) == 1 or len(rows) == 1:  # Otherwise each row would pay for the other rows' tokens.
            return attention.mix(positions, vectors, index)
        values = F.embedding(index, vectors)  # E, (B,K,J,D)
        return attention.in_blocks(positions, functools.partial(_sum_of_values, values))


def _sum_of_values(values: Tensor, weights: Tensor) -> Tensor:
    length = weights.shape[-1]
    return (weights.to(values.dtype) @ values[:, :, :length]).sum(1)


class DictionarySenseNetwork(nn.Module):
    """Our alternative to Equation 9: a token's senses are the K atoms of a dictionary that lie nearest to it.

    An atom is a topic that many words share, such as rivers. A token's code, (K,2), is its atoms' numbers and their
    strengths, the strongest first. `acros.build_dictionary` finds the atoms.

    Attributes:
        reader: gives an embedding's strength on every atom.
        atoms: each atom as a direction that the head reads, (A,D).
        state_mean: the backbone's mean last state on prose, (D,). A context is what differs from it.
    """

    state_mean: Tensor

    def __init__(self, config: AcrosConfig, width: int, head_width: int) -> None:
        super().__init__()
        self.num_senses = config.num_senses
        self.reader = nn.Linear(width, config.num_atoms)
        self.atoms = nn.Parameter(torch.empty(config.num_atoms, head_width))
        self.register_buffer("state_mean", torch.zeros(head_width))

    def strengths(self, embeddings: Tensor) -> Tensor:
        """Return the strength of every atom, as a unit vector: (...,width) to (...,A)."""
        directions = F.normalize(embeddings.to(self.atoms.dtype), dim=-1)
        return F.normalize(self.reader(directions).float(), dim=-1)

    def forward(self, embeddings: Tensor) -> Tensor:
        """Return the senses of embeddings: (...,width) to (...,K,D)."""
        return self.decode(self.encode(embeddings))

    def encode(self, embeddings: Tensor) -> Tensor:
        """Return the codes of embeddings: (...,width) to (...,K,2), in float32, which holds an atom's number."""
        strengths, atoms = self.strengths(embeddings).topk(self.num_senses)
        return torch.stack([atoms.float(), strengths], dim=-1)

    def decode(self, codes: Tensor) -> Tensor:
        """Return the senses that codes stand for, (...,K,D)."""
        atoms, strengths = codes.unbind(-1)
        return strengths[..., None].to(self.atoms.dtype) * F.embedding(atoms.long(), self.atoms)

    def mixture(self, attention: SenseAttention, codes: Tensor, rows: Tensor, positions: Tensor) -> Tensor:
        """Equation 1: return M = Σ C E, (B,Q,D), at `positions` among the new tokens.

        `codes`, (U,K,2), has each distinct token once, and `rows`, (B,J), is each position's row in it.
        """
        atoms, strengths = codes[rows].transpose(1, 2).unbind(-1)  # both (B,K,J)
        return attention.mix(positions, self.atoms, atoms.long(), strengths)


class Lexicon(nn.Module):
    """Our addition to SENSIA: one more sense of each token, which translations share and the head never reads.

    So aligning two languages need not change what the model predicts.

    Attributes:
        entries: each token's sense, (V,L).
        projection: from a sentence's mean state to what its context adds to the sum of its entries.
    """

    entries: Tensor

    def __init__(self, size: int, width: int, head_width: int) -> None:
        super().__init__()
        self.register_buffer("entries", torch.zeros(size, width))
        self.projection = nn.Parameter(torch.zeros(head_width, width))

    def forward(self, states: Tensor, token_ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return each sentence's context and sense vectors, of length 1 and (B,L), from its `states` (B,T,D)."""
        is_real = mask.to(self.entries)[..., None]
        entries = F.embedding(token_ids.to(self.entries.device), self.entries)
        sense = F.normalize((entries * is_real).sum(1), dim=-1)
        mean_state = F.normalize((F.normalize(states.to(self.entries), dim=-1) * is_real).sum(1), dim=-1)
        return F.normalize(sense + mean_state @ self.projection, dim=-1), sense


class SensePathway(nn.Module):
    """All that induction trains: the sense network, the contextualization layer, the gate, and our reader."""

    def __init__(self, config: AcrosConfig, width: int, head_width: int) -> None:
        super().__init__()
        config.check_head_width(head_width)
        self.num_senses = config.num_senses
        network = SenseNetwork if config.sense_network == "paper" else DictionarySenseNetwork
        self.sense_network: SenseNetwork | DictionarySenseNetwork = network(config, width, head_width)
        self.contextualization = nn.Linear(head_width, 2 * head_width)
        self.convex_weights = nn.Linear(head_width, config.num_senses) if config.output_mode == "backpack" else None
        self.gate = nn.Parameter(torch.zeros(()))
        self.reader = None
        if config.sense_network == "meanings":
            self.reader = ContextReader(config.num_atoms, width, config.get_text_config().hidden_size, head_width)
        self.lexicon: Lexicon | None = None
        if config.lexicon_shape:
            size, lexicon_width = config.lexicon_shape
            self.lexicon = Lexicon(size, lexicon_width, head_width)

    def forward(
        self,
        base: Tensor,
        cache: SenseCacheLayer,
        rows: Tensor,
        documents: Tensor,
        positions: Tensor,
        scales: Tensor | None,
    ) -> tuple[Tensor, SenseAttention]:
        """Return H at `positions`, (B,Q,D), and the attention that mixed it, from the backbone's states (B,T,D).

        `rows`, (B,T), is each new token's row in `cache.senses`. See `SenseAttention` for `documents` and `scales`.
        """
        queries, keys = self.queries_and_keys(base)  # Equation 10
        keys = cache.append(keys, rows)
        attention = SenseAttention(queries, keys, documents, self.shares(base), scales)  # Equation 11
        mixture = self.sense_network.mixture(attention, cache.senses, cache.rows, positions)  # Equation 1
        if attention.shares is not None:  # A Backpack predicts from senses alone.
            return self.gate * mixture, attention
        return base[:, positions] + self.gate * mixture, attention  # Equation 2

    def queries_and_keys(self, base: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 10: return each sense's queries and keys, both (B,K,T,D/K), from the backbone's states (B,T,D)."""
        projected = self.contextualization(base).unflatten(-1, (2, self.num_senses, -1))  # (B,T,2,K,D/K)
        queries, keys = projected.permute(2, 0, 3, 1, 4)
        return queries, keys

    def shares(self, base: Tensor) -> Tensor | None:
        """Equation 8: return a Backpack's convex weights over senses, (B,K,T,1). ACROS has none."""
        if self.convex_weights is None:
            return None
        return self.convex_weights(base).softmax(-1).mT.unsqueeze(-1)


@dataclass
class AcrosOutput(CausalLMOutputWithPast):
    """A causal LM's output. The loss, `hidden_states`, `attentions` and any other field of the backbone's are its own.

    `last_hidden_state`, which is no item of the tuple, is what the head read. TRL computes its losses from that.

    With `output_senses=True`:
        senses: E, (B,K,J,D). Without a cache J is T.
        sense_weights: C, (B,K,T,J).
    With `output_states=True`, whose memory is linear in T:
        base_states: B, the backbone's input to its head, (B,T,D).
        final_states: H, ours, (B,T,D).
        distinct_senses: (U,K,D), with sense_rows, (B,J), giving each position's row in it.
    With `output_shares=True`, for a pathway that has a reader. A word is read at its last token:
        meanings: what each token means where it stands, among the whitened embeddings, (B,T,width).
        sense_atoms: the numbers of the K atoms nearest to that, (B,T,K), with their sense_shares, (B,T,K).
    """

    senses: Tensor | None = None
    sense_weights: Tensor | None = None
    base_states: Tensor | None = None
    final_states: Tensor | None = None
    distinct_senses: Tensor | None = None
    sense_rows: Tensor | None = None
    meanings: Tensor | None = None
    sense_atoms: Tensor | None = None
    sense_shares: Tensor | None = None
    aux_loss: Tensor | None = None
    router_logits: tuple[Tensor, ...] | None = None

    last_hidden_state = None


class AcrosForCausalLM(WrapsBackbone, AcrosPreTrainedModel, GenerationMixin):
    """Any Transformers decoder with a sense pathway. Start with `from_backbone` or `from_pretrained`.

    The whole backbone runs, and only its head's input is changed, so each family keeps its own scaling of logits.

    Example:
        model = AcrosForCausalLM.from_backbone("HuggingFaceTB/SmolLM2-135M", num_senses=32)
        output = model(**model.tokenizer("The bank approved it.", return_tensors="pt"), output_senses=True)
        output.senses, output.sense_weights  # (B,K,T,D), (B,K,T,T)
    """

    config_class = AcrosConfig
    config: AcrosConfig
    supports_gradient_checkpointing = True
    # The backbone checks these for itself.
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = _supports_attention_backend = True
    _no_split_modules = ["SensePathway"]
    _keep_in_fp32_modules_strict = ["pathway"]  # Small updates, the gate's above all, vanish in 16 bits.
    _keep_in_fp32_modules = ["pathway"]  # Quantizers read this one.

    def __init__(self, config: AcrosConfig, backbone: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        if backbone is None:
            auto_class = auto_class_of(config.text_config) or AutoModelForCausalLM
            backbone = auto_class.from_config(config.text_config, trust_remote_code=False)
        else:
            for module in backbone.modules():
                module._is_hf_initialized = True  # Or post_init would draw its weights anew.
        config.text_config = backbone.config
        if is_quantized(backbone):  # A whole checkpoint is then loaded as a quantized one.
            config.quantization_config = backbone.config.quantization_config
        self.backbone = backbone
        width = self.get_input_embeddings().weight.shape[1]
        head_width = self.get_output_embeddings().weight.shape[1]
        self.pathway = SensePathway(config, width, head_width).float()
        self.logits_of = Head(backbone)  # Equation 3
        self._packing = Packing(backbone)
        self._takes_positions = "position_ids" in inspect.signature(backbone.forward).parameters
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=0.02)
            nn.init.zeros_(module.bias)
        elif isinstance(module, nn.LayerNorm):
            nn.init.ones_(module.weight)
            nn.init.zeros_(module.bias)
        elif isinstance(module, DictionarySenseNetwork):
            nn.init.normal_(module.atoms, std=0.02)
        elif isinstance(module, SensePathway):  # ACROS starts as its backbone; a Backpack has nothing but the mixture.
            nn.init.constant_(module.gate, 1.0 if self.config.output_mode == "backpack" else 0.0)

    @classmethod
    def from_backbone(
        cls, backbone: str | os.PathLike[str] | PreTrainedModel, num_senses: int = 32, **kwargs: Any
    ) -> "AcrosForCausalLM":
        """Return a decoder with an untrained sense pathway, whose closed gate leaves the logits as they were.

        `backbone` is a Hub id, a folder or a loaded model, which is frozen and shared, not copied. Keywords that
        `AcrosConfig` names go to it, and the others to the backbone's `from_pretrained` (`dtype` defaults to float32).
        """
        settings, loading_options = AcrosConfig.split_keywords(kwargs)
        AcrosConfig(num_senses=num_senses, **settings)  # Refuse bad settings before a long download.
        decoder = load_backbone(backbone, loading_options)
        check_backbone(decoder)

        origin = origin_of(decoder, loading_options)
        settings = {"base_model": origin.name, "base_model_license": origin.license, **settings}
        attention = decoder.config._attn_implementation
        model = cls(AcrosConfig(decoder.config, num_senses, attn_implementation=attention, **settings), decoder)
        model.settle_backbone()
        model.backbone_location = origin.location
        model.generation_config = decoder.generation_config
        model.tokenizer = origin.tokenizer
        return model.eval()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: Cache | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        output_senses: bool = False,
        output_states: bool = False,
        sense_scales: Tensor | None = None,
        return_dict: bool | None = None,
        cache: Cache | None = None,
        base_states: Tensor | None = None,
        output_shares: bool = False,
        **kwargs: Any,
    ) -> AcrosOutput | tuple[object, ...]:
        """Return what any causal LM's `forward` does. See `AcrosOutput` for our own `output_...` flags.

        `sense_scales`, (B,K,J), multiplies each position's senses in every mixture: this is how senses are edited.
        `cache` is another name for `past_key_values`. With `base_states`, (B,T,D), from an earlier pass on the same
        tokens, only the pathway and the head run.
        """
        cache = given_cache(past_key_values, cache)
        batch = TokenBatch(input_ids, inputs_embeds, attention_mask, position_ids, past=cached_length(cache))
        kept = KeptLogits(logits_to_keep, batch.positions, needs_all_states=output_states)
        wants_layers = kwargs.get("output_hidden_states")
        if output_shares:
            self._check_can_read(sees_whole_text=base_states is None and not cached_length(cache))
            kwargs["output_hidden_states"] = True
        if base_states is not None:
            if cache is not None or labels is not None:
                raise ValueError("base_states stand in for the backbone, whose cache and loss they cannot give")
            use_cache = False
        elif batch.is_packed:
            attention_mask = self._packing.mask(batch.documents, cache)
            use_cache = False
        use_cache = self.wants_cache(use_cache)
        if use_cache and cache is None:
            cache = DynamicCache(config=self.config.get_text_config(decoder=True))
        if position_ids is not None and self._takes_positions:
            kwargs["position_ids"] = position_ids
        if labels is not None:  # The backbone's own loss may have more terms, such as a router's.
            kwargs["labels"] = labels

        extras: dict[str, Tensor] = {}
        head_inputs, bases = [], []

        @torch.compiler.disable
        def add_senses(base: Tensor) -> Tensor:
            layer = SenseCacheLayer.of(cache)
            final, attention = self._run_pathway(base, batch, layer, kept.computed, sense_scales)
            decode = self.pathway.sense_network.decode
            if output_senses:
                extras["senses"] = decode(layer.senses)[layer.rows].transpose(1, 2)
                extras["sense_weights"] = attention.weights(batch.positions.to(final.device))
            if output_states:
                extras.update(base_states=base, final_states=final)
                extras.update(distinct_senses=decode(layer.senses), sense_rows=layer.rows)
            bases.append(base)
            head_inputs.append(kept.select(final, like=base))
            return head_inputs[-1]

        inputs = {"input_ids": input_ids, "inputs_embeds": inputs_embeds, "attention_mask": attention_mask}
        caching = {"use_cache": use_cache, CACHE_NAME: cache}
        if base_states is None:
            output = run_with_head_input(self.backbone, add_senses, **inputs, **caching, **kwargs)
        else:
            output = CausalLMOutputWithPast(logits=self.logits_of(add_senses(base_states)))

        fields = dict(output)
        if output_shares:
            extras.update(self._read_shares(layers_read(output.hidden_states, *bases), batch.documents))
            if not wants_layers:
                del fields["hidden_states"]

        usual = (fields.get("loss"), output.logits, cache, fields.get("hidden_states"), fields.get("attentions"))
        result = AcrosOutput(*usual)
        for name, value in (*extras.items(), *fields.items()):
            if name not in result:
                result[name] = value
        (result.last_hidden_state,) = head_inputs
        if return_dict is None:
            return_dict = self.config.return_dict
        return result if return_dict else result.to_tuple()

    def _run_pathway(
        self, base: Tensor, batch: TokenBatch, layer: SenseCacheLayer, positions: Tensor, scales: Tensor | None
    ) -> tuple[Tensor, SenseAttention]:
        """Put the batch's senses in `layer`, and run the pathway on its own device and in its own precision."""
        pathway = self.pathway
        device = pathway.gate.device
        embed = self.get_input_embeddings()

        def encode_tokens(token_ids: Tensor) -> Tensor:
            embeddings = embed(token_ids[None].to(embed.weight.device))[0]
            return pathway.sense_network.encode(embeddings.to(device))

        if batch.tokens.is_floating_point():
            rows = layer.add_embeddings(batch.tokens.to(device), pathway.sense_network.encode)
        else:
            rows = layer.add_tokens(batch.tokens, encode_tokens).to(device)
        scales = None if scales is None else scales.to(device)
        return pathway(base.to(pathway.gate), layer, rows, batch.documents.to(device), positions.to(device), scales)

    def _check_can_read(self, sees_whole_text: bool) -> None:
        if self.pathway.reader is None:
            raise ValueError("output_shares needs a pathway with a reader; train one with `acros induce`")
        if not sees_whole_text:
            raise ValueError("output_shares reads a whole text at once; pass no filled cache and no base_states")

    def _read_shares(self, layers: list[Tensor], documents: Tensor) -> dict[str, Tensor]:
        reader = cast(ContextReader, self.pathway.reader)
        meanings = reader(layers, documents)
        atoms, shares = largest_shares(meanings.detach(), reader.atoms, self.config.num_senses)
        return {"meanings": meanings, "sense_atoms": atoms, "sense_shares": shares}

    def drop_reader(self) -> None:
        """Leave a model whose weights change a bare dictionary, since a reader knows only the states it learned."""
        if self.pathway.reader is not None:
            self.pathway.reader = None
            self.config.sense_network = "dictionary"

    def reset_lexicon(self, shape: list[int] | None) -> None:
        """Give the pathway an empty lexicon of this `shape`, or none."""
        self.config.lexicon_shape = shape
        self.pathway.lexicon = None
        if shape:
            head_width = self.get_output_embeddings().weight.shape[1]
            self.pathway.lexicon = Lexicon(shape[0], shape[1], head_width).to(self.pathway.gate.device)

    def senses_of(self, token_ids: Tensor) -> Tensor:
        """Return the sense vectors of tokens, which no context changes: (...) to (...,K,D)."""
        embed = self.get_input_embeddings()
        embeddings = embed(token_ids.to(embed.weight.device))
        return self.pathway.sense_network(embeddings.to(self.pathway.gate))

    def can_pack(self, length: int) -> bool:
        """Return whether documents that share a row of `length` tokens can be kept from seeing each other."""
        return self._packing.is_possible(length)


AcrosForCausalLM.register_for_auto_class("AutoModelForCausalLM")
