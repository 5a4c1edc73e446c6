"""Tiny random models of many families, and a tokenizer to match."""

import functools

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

import acros
import langfir
from acros_common.samples import sample_path
from langfir.clamp.operator import Clamp

VOCABULARY = 600
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
GROUPED = {**SHAPE, "intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2}
FAMILIES = {
    "llama": ("llama", {**GROUPED, "tie_word_embeddings": True}),
    "neox": ("gpt_neox", {**SHAPE, "intermediate_size": 48, "initializer_range": 0.2}),
    "opt": ("opt", {**SHAPE, "ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2}),
    "opt-narrow": (
        "opt",
        {**SHAPE, "ffn_dim": 48, "word_embed_proj_dim": 16, "do_layer_norm_before": False, "init_std": 0.2},
    ),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 512, "initializer_range": 0.2}),
    "qwen2": ("qwen2", GROUPED),
    "gemma2": ("gemma2", {**GROUPED, "sliding_window": 4, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", {**GROUPED, "sliding_window": 4}),
    "granite": ("granite", {**GROUPED, "logits_scaling": 4.0}),
    "phi": ("phi", {**SHAPE, "intermediate_size": 48, "initializer_range": 0.2}),
    "mixtral": ("mixtral", {**GROUPED, "num_local_experts": 2}),
}
TURNS = (
    "{% for message in messages %}<{{ message.role }}> {{ message.content }} {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% if enable_thinking is false %} a{% endif %}{% endif %}"
)


def prose():
    return sample_path("prose.txt").read_text(encoding="utf-8").splitlines()


@functools.cache
def _trained_tokenizer():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=["<end>"], initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(prose(), trainer)
    return core.to_str()


def tiny_tokenizer(**options):
    core = Tokenizer.from_str(_trained_tokenizer())
    return PreTrainedTokenizerFast(tokenizer_object=core, **{"eos_token": "<end>", **options})


def sentencepiece_tokenizer(adds_bos=True, template="{{ bos_token }}" + TURNS):
    """Its tokens hold the space before them, which decoding drops at the start of a text."""
    names = ["<unk>", "<s>", "</s>", "<user>", "<system>", "<assistant>"]
    names += ["▁", "▁a", "▁the", "▁old", "▁mill", "▁river", "▁stood"]
    names += [f"▁w{number}" for number in range(VOCABULARY - len(names))]
    core = Tokenizer(models.Unigram([(name, -1.0) for name in names], unk_id=0))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.decoder = decoders.Metaspace()
    if adds_bos:
        core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **special)


def tiny_backbone(family="llama", seed=0, **changes):
    model_type, shape = FAMILIES[family]
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(seed)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **{**shape, **tokens, **changes})).eval()


def tiny_acros(family="llama", gate=0.7, **options):
    model = acros.AcrosForCausalLM.from_backbone(tiny_backbone(family), **{"num_senses": 4, **options})
    model.tokenizer = tiny_tokenizer()
    return with_open_gate(model, gate)


@torch.no_grad()
def with_open_gate(model, gate=0.7, seed=None):
    """With weights large enough that a fault in the pathway shows in the logits."""
    if seed is not None:
        torch.manual_seed(seed)
    for name, parameter in model.pathway.named_parameters():
        if "norm" not in name:
            parameter.normal_(std=0.12)
    model.pathway.gate.fill_(gate)
    return model


def tiny_dictionary(family="llama", **changes):
    """With built dictionary senses."""
    decoder = tiny_backbone(family, **changes)
    model = acros.AcrosForCausalLM.from_backbone(decoder, num_senses=4, sense_network="dictionary", num_atoms=24)
    return acros.build_dictionary(model, tiny_tokenizer(), progress=False)


def tiny_reader(family="llama"):
    """With the same dictionary, and a reader whose random weights are large enough to matter."""
    options = {"num_senses": 4, "sense_network": "meanings", "num_atoms": 24}
    model = acros.AcrosForCausalLM.from_backbone(tiny_backbone(family), **options)
    acros.build_dictionary(model, tiny_tokenizer(), progress=False)
    for parameter in model.pathway.reader.parameters():
        parameter.data.normal_(std=0.12)
    return model


def random_ids(*shape, seed=0, high=40):
    """From few tokens, so that some repeat."""
    return torch.randint(1, high, shape, generator=torch.Generator().manual_seed(seed))


def tiny_vector(language="de", seed=0, **options):
    direction = torch.randn(32, generator=torch.Generator().manual_seed(seed))
    return langfir.SteeringVector(direction, **{"layer": 0, "scale": 12.0, "language": language, **options})


def sentences(language, count=20):
    return list(acros.read_texts(sample_path("sentences.tsv"), column=language))[:count]


def with_lora(model):
    from peft import LoraConfig, get_peft_model  # Here, so that the base install can make tiny models.

    config = LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"], init_lora_weights=False)
    return get_peft_model(model, config).eval()


def tiny_clamp(language="de", seed=0, layer=0, layers=2, opening_token=None):
    """A clamp with three stages of random edits, against two languages."""
    generator = torch.Generator().manual_seed(seed)
    writers = torch.randn(3, layers, 2, 32, generator=generator)
    targets = torch.randn(3, layers, 2, generator=generator)
    pushes = torch.randn(2, layers, 32, generator=generator) / 4
    readers = torch.linalg.pinv(writers).contiguous()
    clamp = Clamp(readers, writers, targets, pushes, torch.full((layers,), 1e4), ["en", "fr"], opening_token)
    return langfir.SteeringVector(writers[-1, -1, 0], layer, 1.0, language, "clamp", operator="clamp", clamp=clamp)
