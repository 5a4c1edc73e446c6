"""ACROS: a gated sense pathway beside a frozen decoder (Cruz and Aji, arXiv:2605.28669, section 3).

This file travels with every checkpoint, so it needs only torch and transformers.

Shapes: B batch, T tokens, K senses, D the width of the backbone's head, V vocabulary,
Q the positions that are asked for, J all positions so far (cached ones too), U distinct tokens.
"""

import functools
import inspect
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers import (
    AutoModelForCausalLM,
    GenerationMixin,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.activations import ACT2FN
from transformers.cache_utils import Cache, DynamicCache
from transformers.modeling_outputs import CausalLMOutputWithPast

try:  # On the Hub the two files form a package; installed, they are top-level modules.
    from .backbone_acros import (
        CACHE_NAME,
        Head,
        _check_backbone,
        _leaks,
        _real_tokens,
        additive_mask,
        find_documents,
        keeps_texts_apart,
        run_with_head_input,
        takes_any_mask,
    )
    from .cache_acros import SenseCacheLayer, SenseTable, _past_length, _sense_layer
    from .configuration_acros import AcrosConfig
    from .saving_acros import (
        BLANK_CARD_MARK,
        CARD_MARK,
        WEIGHT_FILES,
        _tokenizer_and_card,
        license_in,
        pushing,
        replacing_files,
    )
except ImportError:
    from backbone_acros import (
        CACHE_NAME,
        Head,
        _check_backbone,
        _leaks,
        _real_tokens,
        additive_mask,
        find_documents,
        keeps_texts_apart,
        run_with_head_input,
        takes_any_mask,
    )
    from cache_acros import SenseCacheLayer, SenseTable, _past_length, _sense_layer
    from configuration_acros import AcrosConfig
    from saving_acros import (
        BLANK_CARD_MARK,
        CARD_MARK,
        WEIGHT_FILES,
        _tokenizer_and_card,
        license_in,
        pushing,
        replacing_files,
    )

QUERY_BLOCK = 128


@dataclass
class AcrosOutput(CausalLMOutputWithPast):
    """A causal LM's output. `hidden_states` and `attentions` are the backbone's.

    With `output_senses=True`:
        senses: E, (B,K,J,D). Without a cache J is T.
        sense_weights: C, (B,K,T,J).
    With `output_states=True`, whose memory is linear in T:
        base_states: B, the backbone's input to its head, (B,T,D).
        final_states: H, ours, (B,T,D).
        distinct_senses: (U,K,D), with sense_rows, (B,J), giving each position's row in it.
    """

    senses: Tensor | None = None
    sense_weights: Tensor | None = None
    base_states: Tensor | None = None
    final_states: Tensor | None = None
    distinct_senses: Tensor | None = None
    sense_rows: Tensor | None = None


class SenseNetwork(nn.Module):
    """A token's embedding (..., width) to its K sense vectors (..., K, D)."""

    def __init__(self, config: AcrosConfig, width: int, head_width: int) -> None:
        super().__init__()
        self.shape = (config.num_senses, head_width)
        hidden = config.sense_intermediate_scale * width
        self.activation = ACT2FN[config.sense_activation]
        self.input_norm, self.block_norm, self.output_norm = (nn.LayerNorm(width) for _ in range(3))
        self.block_up, self.block_down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.output_up, self.output_down = nn.Linear(width, hidden), nn.Linear(hidden, config.num_senses * head_width)

    def features(self, embeddings: Tensor) -> Tensor:
        x = embeddings.to(self.input_norm.weight.dtype)
        r = x + self.input_norm(x)
        r = r + self.block_down(self.activation(self.block_up(self.block_norm(r))))
        return self.output_norm(r)

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.output_down(self.activation(self.output_up(self.features(embeddings)))).unflatten(-1, self.shape)


class SensePathway(nn.Module):
    """All that induction trains: the sense network, the contextualization layer and the gate."""

    def __init__(self, config: AcrosConfig, width: int, head_width: int) -> None:
        super().__init__()
        if head_width % config.num_senses:
            divisors = ", ".join(str(k) for k in range(1, 129) if head_width % k == 0)
            raise ValueError(
                f"num_senses={config.num_senses} does not divide the backbone's width, {head_width}; use {divisors}"
            )
        self.num_senses = config.num_senses
        self.sense_network = SenseNetwork(config, width, head_width)
        self.contextualization = nn.Linear(head_width, 2 * head_width)
        self.convex_weights = nn.Linear(head_width, config.num_senses) if config.output_mode == "backpack" else None
        self.gate = nn.Parameter(torch.zeros(()))

    def queries_and_keys(self, base: Tensor) -> tuple[Tensor, Tensor]:
        """Equation 10: (B,T,D) to two of (B,K,T,D/K)."""
        queries, keys = self.contextualization(base).unflatten(-1, (2, self.num_senses, -1)).permute(2, 0, 3, 1, 4)
        return queries, keys

    def shares(self, base: Tensor) -> Tensor | None:
        """Equation 8: the Backpack's convex weights over senses, (B,K,T,1). ACROS has none."""
        return None if self.convex_weights is None else self.convex_weights(base).softmax(-1).mT.unsqueeze(-1)


def sense_weights(
    queries: Tensor, keys: Tensor, at: Tensor, documents: Tensor, shares: Tensor | None, scales: Tensor | None
) -> Tensor:
    """Equation 11: C, (B,K,Q,J), for the queries at positions `at`. A position sees its own document's past."""
    length = keys.shape[2]
    unseen = torch.arange(length, device=at.device) > at[:, None]
    unseen = unseen | (documents[:, at, None] != documents[:, None, :length])  # (B,Q,J)
    scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    weights = scores.masked_fill_(unseen[:, None], -torch.inf).softmax(-1)
    if shares is not None:
        weights = weights * shares
    return weights if scales is None else weights * scales[:, :, None, :length]


def _flat_rows(rows: Tensor, num_senses: int) -> Tensor:
    """Rows of (U,K,D), (B,J), as rows of (U*K,D), (B,K,J)."""
    return rows[:, None] * num_senses + torch.arange(num_senses, device=rows.device)[:, None]


def sense_mixture(weigh: Callable[[slice, int], Tensor], senses: Tensor, rows: Tensor, at: Tensor) -> Tensor:
    """Equation 1: M, (B,Q,D), without ever holding all of C. `weigh(block, length)` gives a block of C."""
    flat, index = senses.flatten(0, 1), _flat_rows(rows, senses.shape[1])
    if len(at) == 1 and not torch.is_grad_enabled():  # Decoding: sum the rows where they lie.
        weights = weigh(slice(None), rows.shape[1]).flatten(1).to(flat.dtype)
        return F.embedding_bag(index.flatten(1), flat, per_sample_weights=weights, mode="sum")[:, None]

    def mix(values: Tensor, block: slice) -> Tensor:
        length = int(at[block].max()) + 1
        return (weigh(block, length).to(values.dtype) @ values[:, :, :length]).sum(1)

    values = F.embedding(index, flat)  # (B,K,J,D)
    blocks = [slice(start, start + QUERY_BLOCK) for start in range(0, len(at), QUERY_BLOCK)]
    if len(blocks) > 1 and torch.is_grad_enabled():  # Recomputing C in the backward pass keeps memory linear in T.
        return torch.cat([checkpoint(mix, values, block, use_reentrant=False) for block in blocks], dim=1)
    return torch.cat([mix(values, block) for block in blocks], dim=1)


class AcrosForCausalLM(PreTrainedModel, GenerationMixin):
    """Any Transformers decoder with a sense pathway. Start with `from_backbone` or `from_pretrained`.

    The whole backbone runs, and only its head's input is changed, so each family keeps its own scaling of logits.
    """

    config_class = AcrosConfig
    config: AcrosConfig
    supports_gradient_checkpointing = True
    # The backbone checks these for itself.
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = _supports_attention_backend = True
    _no_split_modules = ["SensePathway"]
    _keep_in_fp32_modules_strict = ["pathway"]  # Small updates, the gate's above all, vanish in 16 bits.

    #: Writes the model card. The acros package sets it; without the package a model keeps the card it came with.
    render_card: ClassVar[Callable[[AcrosConfig], str] | None] = None

    def __init__(self, config: AcrosConfig, backbone: PreTrainedModel | None = None) -> None:
        super().__init__(config)
        if backbone is None:
            backbone = AutoModelForCausalLM.from_config(config.text_config, trust_remote_code=False)
        else:
            for module in backbone.modules():
                module._is_hf_initialized = True  # Or post_init would draw its weights anew.
        config.text_config = backbone.config
        self.backbone = backbone
        width, head_width = self.get_input_embeddings().weight.shape[1], self.get_output_embeddings().weight.shape[1]
        self.pathway = SensePathway(config, width, head_width).float()
        self.logits_of = Head(backbone)
        self.sense_table = SenseTable()
        self.tokenizer: PreTrainedTokenizerBase | None = None
        self.card: str | None = None
        self._takes_positions = "position_ids" in inspect.signature(backbone.forward).parameters
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=0.02)
            nn.init.zeros_(module.bias)
        elif isinstance(module, nn.LayerNorm):
            nn.init.ones_(module.weight)
            nn.init.zeros_(module.bias)
        elif isinstance(module, SensePathway):
            nn.init.constant_(module.gate, float(self.config.output_mode == "backpack"))

    @classmethod
    def from_backbone(
        cls, backbone: str | os.PathLike[str] | PreTrainedModel, num_senses: int = 32, **kwargs: Any
    ) -> "AcrosForCausalLM":
        """Wrap a decoder, given by Hub id, by folder or loaded. A loaded one is shared, not copied, and frozen.

        Keywords that `AcrosConfig` names go to it, and the others to the backbone's `from_pretrained`, where `dtype`
        defaults to float32.
        """
        fields = inspect.signature(AcrosConfig.__init__).parameters
        settings = {key: kwargs.pop(key) for key in list(kwargs) if key in fields}
        AcrosConfig(num_senses=num_senses, **settings)  # Refuse bad settings before a long download.
        if isinstance(backbone, str | os.PathLike):
            defaults = {"dtype": kwargs.pop("torch_dtype", torch.float32), "trust_remote_code": False}
            decoder = AutoModelForCausalLM.from_pretrained(backbone, **{**defaults, **kwargs})
        elif kwargs:
            raise TypeError(f"{', '.join(kwargs)}: the backbone is loaded already, so loading options do not apply")
        else:
            decoder = backbone
        _check_backbone(decoder)

        source = decoder.name_or_path
        tokenizer, card = _tokenizer_and_card(source, decoder.config, kwargs)
        settings.setdefault("base_model", (Path(source).name if Path(source).exists() else source) or None)
        settings.setdefault("base_model_license", license_in(card))
        attention = decoder.config._attn_implementation
        model = cls(AcrosConfig(decoder.config, num_senses, attn_implementation=attention, **settings), decoder)
        model.pathway.to(model.get_output_embeddings().weight.device)
        model.backbone.requires_grad_(False)
        model.generation_config, model.tokenizer = decoder.generation_config, tokenizer
        return model.eval()

    def train(self, mode: bool = True) -> "AcrosForCausalLM":
        super().train(mode)
        if not any(parameter.requires_grad for parameter in self.backbone.parameters()):
            self.backbone.eval()  # A frozen backbone is also the teacher, so it never uses dropout.
        return self

    def get_input_embeddings(self) -> Any:
        return self.backbone.get_input_embeddings()

    def set_input_embeddings(self, value: nn.Module) -> None:
        self.backbone.set_input_embeddings(value)

    def get_output_embeddings(self) -> Any:
        return self.backbone.get_output_embeddings()

    def set_output_embeddings(self, new_embeddings: nn.Module) -> None:
        self.backbone.set_output_embeddings(new_embeddings)

    @staticmethod
    def create_masks_for_generate(attention_mask: Tensor | None, **kwargs: Any) -> Tensor | None:
        return attention_mask  # The pathway needs the 2D mask, which a static cache would have expanded.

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
        **kwargs: Any,
    ) -> AcrosOutput | tuple[Any, ...]:
        """As any causal LM's `forward`. See `AcrosOutput` for `output_senses` and `output_states`.

        `sense_scales`, (B,K,J), multiplies each position's senses in every mixture: this is how senses are edited.
        `cache` is another name for `past_key_values`.
        """
        tokens = input_ids if inputs_embeds is None else inputs_embeds
        if tokens is None or (input_ids is not None and inputs_embeds is not None):
            raise ValueError("give exactly one of input_ids and inputs_embeds")
        if cache is not None and past_key_values is not None:
            raise ValueError("cache and past_key_values are one argument; give one of them")
        past_key_values = cache if past_key_values is None else past_key_values
        batch, length = tokens.shape[:2]
        past = _past_length(past_key_values)
        documents = find_documents(_real_tokens(attention_mask, batch, past + length, tokens.device), position_ids)
        if not past and position_ids is not None and documents.max() > 0:
            if not self.can_pack(length):
                raise ValueError("this backbone cannot keep packed documents apart; give each a row of its own")
            if past_key_values is not None:
                raise ValueError("position_ids show packed documents, which cannot be cached; pass use_cache=False")
            attention_mask, use_cache = self._packed_mask(documents), False
        if use_cache is None:
            use_cache = not self.training and getattr(self.config.get_text_config(), "use_cache", True)
        if use_cache and past_key_values is None:
            past_key_values = DynamicCache(config=self.config.get_text_config(decoder=True))
        if position_ids is not None and self._takes_positions:
            kwargs["position_ids"] = position_ids

        everywhere = torch.arange(length, device=tokens.device)
        keep: Any = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        by_row = isinstance(keep, Tensor) and keep.ndim == 2  # A mask (B,T), or each row's positions.
        kept = everywhere if by_row else everywhere[keep]
        asked = everywhere if output_states or not len(kept) else kept
        extras: dict[str, Any] = {}

        @torch.compiler.disable
        def add_senses(base: Tensor) -> Tensor:
            pathway, layer = self.pathway, _sense_layer(past_key_values)
            device = pathway.gate.device
            senses, rows = self._distinct_senses(tokens, inputs_embeds is None, layer, starts_text=not past)
            states = base.to(pathway.gate)
            queries, keys = pathway.queries_and_keys(states)
            keys, rows = layer.update(keys, rows[:, None, :, None])
            rows, shares, visible = rows[:, 0, :, 0], pathway.shares(states), documents.to(device)

            def weigh(positions: Tensor, block: slice, seen: int) -> Tensor:
                q = positions[block].to(device)
                share = None if shares is None else shares[:, :, q]
                return sense_weights(queries[:, :, q], keys[:, :, :seen], past + q, visible, share, sense_scales)

            mixture = sense_mixture(functools.partial(weigh, asked), senses, rows, past + asked)
            final = pathway.gate * mixture
            if shares is None:
                final = states[:, asked.to(device)] + final  # Equation 2
            if output_senses:
                extras["senses"] = senses[rows].transpose(1, 2)
                extras["sense_weights"] = weigh(everywhere, slice(None), past + length)
            if output_states:
                extras.update(base_states=base, final_states=final, distinct_senses=senses, sense_rows=rows)
            if by_row:
                final, own = final.to(base), keep.to(base.device)
                return final[own] if own.dtype == torch.bool else final.take_along_dim(own[..., None], 1)
            return (final if asked is kept else final[:, kept.to(device)]).to(base)

        output = run_with_head_input(
            self.backbone,
            add_senses,
            input_ids=input_ids,
            inputs_embeds=inputs_embeds,
            attention_mask=attention_mask,
            use_cache=use_cache,
            **{CACHE_NAME: past_key_values},
            **kwargs,
        )
        loss = None
        if labels is not None:
            loss = self.loss_function(logits=output.logits, labels=labels, vocab_size=output.logits.shape[-1], **kwargs)
        result = AcrosOutput(loss, output.logits, past_key_values, output.hidden_states, output.attentions, **extras)
        return result if (self.config.return_dict if return_dict is None else return_dict) else result.to_tuple()

    def senses_of(self, token_ids: Tensor) -> Tensor:
        """The sense vectors of tokens, which no context changes: (...) to (...,K,D)."""
        embeddings = self.get_input_embeddings()
        return self.pathway.sense_network(embeddings(token_ids.to(embeddings.weight.device)).to(self.pathway.gate))

    def _distinct_senses(
        self, tokens: Tensor, are_ids: bool, layer: SenseCacheLayer, starts_text: bool
    ) -> tuple[Tensor, Tensor]:
        """Add to `layer` the senses that it lacks. Returns all of its senses, (U,K,D), and the tokens' rows, (B,T)."""
        network, table, device = self.pathway.sense_network, self.sense_table, self.pathway.gate.device
        remember = self.config.sense_table_size > 0 and not self.training and not torch.is_grad_enabled()
        if not remember:
            table.clear()
        elif starts_text or table.answer is None:
            table.revalidate(network, self.get_input_embeddings().weight[:1].to(device))
        if not are_ids:
            stored = layer.store(network(tokens.flatten(0, 1).to(device)))
            return layer.senses, torch.arange(stored.start, stored.stop, device=device).view(tokens.shape[:2])

        distinct, inverse = tokens.unique(return_inverse=True)
        ids = distinct.tolist()
        if new := [token for token in ids if token not in layer.row_of_token]:
            embeddings = self.get_input_embeddings()(tokens.new_tensor([new]))[0].to(device)
            size = self.config.sense_table_size
            senses = table.look_up(network, embeddings, size) if remember else network(embeddings)
            layer.row_of_token.update(zip(new, layer.store(senses), strict=True))
        return layer.senses, tokens.new_tensor([layer.row_of_token[token] for token in ids])[inverse].to(device)

    def can_pack(self, length: int) -> bool:
        """Whether documents that share a row of `length` tokens can be kept from seeing each other."""
        return keeps_texts_apart(self.backbone) and (takes_any_mask(self.backbone, length) or self._packs_by_itself)

    @functools.cached_property
    def _packs_by_itself(self) -> bool:
        return not _leaks(self.backbone, [[3, 4, 5, 6], [7, 8, 5, 6]], slice(2, 4), [[0, 1, 0, 1]] * 2)

    def _packed_mask(self, documents: Tensor) -> Tensor | None:
        """The backbone's mask for packed documents, (B,1,T,T), since not every family reads it from position_ids."""
        if not takes_any_mask(self.backbone, documents.shape[1]):
            return None
        return additive_mask((documents[:, :, None] == documents[:, None, :]).tril()[:, None], self.backbone.dtype)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """As Transformers', but weights missing from the checkpoint are an error, never drawn at random."""
        source, wants_info = pretrained_model_name_or_path, kwargs.pop("output_loading_info", False)
        model, info = super().from_pretrained(source, *args, output_loading_info=True, **kwargs)
        if missing := sorted(info["missing_keys"]):
            raise ValueError(
                f"{source} lacks {len(missing)} of the model's weights, such as {missing[0]}; get a whole copy"
            )
        model.backbone.requires_grad_(False)
        model.tokenizer, model.card = _tokenizer_and_card(source, model.config.text_config, kwargs)
        return (model, info) if wants_info else model

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        is_main_process: bool = True,
        state_dict: dict[str, Tensor] | None = None,
        push_to_hub: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """As Transformers', and also writes the tokenizer and the model card. A failed save changes nothing."""
        folder, save = Path(save_directory), super().save_pretrained
        with replacing_files(folder, stale=() if kwargs.get("variant") else WEIGHT_FILES) as scratch:
            # Transformers empties the dictionary that it is given.
            save(scratch, is_main_process, state_dict and dict(state_dict), False, *args, **kwargs)
            if is_main_process:
                self._save_tokenizer_and_card(scratch, beside=folder)
        if push_to_hub:  # From a copy, so that the folder is whole before the network is touched.
            kwargs.setdefault("repo_id", folder.resolve().name)
            with pushing(kwargs["repo_id"], f"the model is saved in {folder}"), tempfile.TemporaryDirectory() as copy:
                save(copy, is_main_process, state_dict, True, *args, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        """As Transformers', with the tokenizer and the model card."""
        with pushing(repo_id, "nothing local has changed"):
            return super().push_to_hub(repo_id, **kwargs)

    def _upload_modified_files(self, working_dir: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        # Transformers has just put its blank card in place of ours.
        self._save_tokenizer_and_card(Path(working_dir), beside=Path(working_dir))
        return super()._upload_modified_files(working_dir, *args, **kwargs)

    def _save_tokenizer_and_card(self, folder: Path, beside: Path) -> None:
        """A tokenizer that is in `beside` already, or a card there that someone wrote, is left alone."""
        if self.tokenizer is not None and not (beside / "tokenizer_config.json").exists():
            self.tokenizer.save_pretrained(folder)
        render, path = type(self).render_card, beside / "README.md"
        ours = not path.exists() or any(mark.encode() in path.read_bytes() for mark in (CARD_MARK, BLANK_CARD_MARK))
        if ours and (card := self.card or (render and render(self.config))):
            (folder / "README.md").write_text(card, encoding="utf-8")


AcrosForCausalLM.register_for_auto_class("AutoModelForCausalLM")
