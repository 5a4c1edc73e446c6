"""Tiny random chat models of the families that people use most, each with its own chat template and special tokens.

The templates are the real ones, which trl ships. It has none for Granite, so that one is model-written in its format.
"""

import json
from importlib.metadata import distribution
from typing import NamedTuple

import torch
from tokenizers import AddedToken, processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from support.tiny import GROUPED, tiny_tokenizer

TOOL = {
    "type": "function",
    "function": {
        "name": "track",
        "description": "Find out where the parcel is.",
        "parameters": {"type": "object", "properties": {"why": {"type": "string", "description": "The reason."}}},
    },
}
WHY = "see [1] and the user is asking for it"  # English prose, after a bracket that does not end the call.
CALL = {"name": "track", "arguments": {"why": WHY}}
THOUGHT = "The user wants to know this."


class Format(NamedTuple):
    """How a family writes a chat.

    Attributes:
        template: the name of trl's file, or the template itself.
        ends: the tokens that end an answer. The first is the tokenizer's EOS.
        special: its other special tokens, which `skip_special_tokens` drops.
        plain: its marks that are one token, and not special.
        call: `CALL` as the model writes it, or None if it calls no tools.
        thinking: what the model writes before its answer when it thinks `THOUGHT`, or None if it never thinks.
        opening: what it writes before its answer when it is told not to think.
        reads_calls: whether the template renders a message's `tool_calls`.
    """

    template: str
    bos: str | None
    ends: str
    special: str
    plain: str = ""
    call: str | None = None
    thinking: str | None = None
    opening: str = ""
    reads_calls: bool = True


GRANITE_TEMPLATE = """
{%- macro turn(role, text) %}<|start_of_role|>{{ role }}<|end_of_role|>{{ text }}<|end_of_text|>
{% endmacro %}
{%- set has_system = messages[0].role == "system" %}
{%- set listed = "\\n\\n<tools>\\n" ~ tools | tojson ~ "\\n</tools>\\nUse <tool_call></tool_call>." if tools %}
{{- turn("system", (messages[0].content if has_system else "Be of help.") ~ listed) }}
{%- for message in (messages[1:] if has_system else messages) %}
    {%- if message.role == "tool" %}
        {{- turn("user", "\\n<tool_response>\\n" ~ message.content ~ "\\n</tool_response>") }}
    {%- else %}
        {%- set calls %}
            {%- for call in message.tool_calls %}
                {{- "<tool_call>\\n" ~ call.function | tojson ~ "\\n</tool_call>" }}
            {%- endfor %}
        {%- endset %}
        {{- turn(message.role, message.content ~ calls) }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>{% endif %}"""

TAGS = "<tool_call> </tool_call> <tool_response> </tool_response> <think> </think>"
TAGGED_CALL = f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"
LLAMA = Format(
    "llama3_2",
    bos="<|begin_of_text|>",
    ends="<|eot_id|> <|eom_id|>",
    special="<|start_header_id|> <|end_header_id|> <|python_tag|>",
    call=json.dumps({"name": "track", "parameters": CALL["arguments"]}),
)
QWEN3 = Format(
    "qwen3",
    bos=None,
    ends="<|im_end|> <|endoftext|>",
    special="<|im_start|>",
    plain=TAGS,
    call=TAGGED_CALL,
    thinking=f"<think>\n{THOUGHT}\n</think>\n\n",
)
QWEN3_VL = QWEN3._replace(template="qwen3_vl", thinking=None)
QWEN3_5 = QWEN3._replace(
    template="qwen3_5_think",
    call=f"<tool_call>\n<function=track>\n<parameter=why>\n{WHY}\n</parameter>\n</function>\n</tool_call>",
    thinking=f"{THOUGHT}\n</think>\n\n",  # The template opens the block.
)
GEMMA3 = Format("gemma3", bos="<bos>", ends="<eos> <end_of_turn>", special="<start_of_turn>")
GEMMA4 = Format(
    "gemma4_v5",
    bos="<bos>",
    ends="<eos> <turn|> <|tool_response>",
    special='<|turn> <|tool> <tool|> <|tool_call> <tool_call|> <tool_response|> <|"|> <|think|> <|channel> <channel|>',
    call=f'<|tool_call>call:track{{why:<|"|>{WHY}<|"|>}}<tool_call|>',
    thinking=f"<|channel>thought\n{THOUGHT}\n<channel|>",
)
MISTRAL_7B = Format("mistral", bos="<s>", ends="</s>", special="")
MISTRAL = Format(
    "mistral_medium_3_5",
    bos="<s>",
    ends="</s>",
    special="""[INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [MODEL_SETTINGS]
        [/MODEL_SETTINGS] [TOOL_CALLS] [ARGS] [TOOL_RESULTS] [/TOOL_RESULTS] [THINK] [/THINK]""",
    call=f"[TOOL_CALLS]track[ARGS]{json.dumps(CALL['arguments'])}",
    thinking=f"[THINK]{THOUGHT}[/THINK]",
)
PHI3 = Format("phi3_5", bos=None, ends="<|endoftext|> <|end|>", special="<|system|> <|user|> <|assistant|>")
PHI4_MINI = PHI3._replace(
    template="phi4_mini",
    plain="<|tool|> <|/tool|> <|tool_call|> <|/tool_call|>",
    call=f"<|tool_call|>{json.dumps([CALL])}<|/tool_call|>",
    reads_calls=False,
)
ANALYSIS = f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|start|>assistant"
HARMONY = Format(
    "gptoss",
    bos=None,
    ends="<|return|> <|call|>",
    special="<|start|> <|end|> <|message|> <|channel|> <|constrain|>",
    call=f"{ANALYSIS}<|channel|>commentary to=functions.track <|constrain|>json<|message|>"
    + json.dumps(CALL["arguments"]),
    thinking=f"{ANALYSIS}<|channel|>final<|message|>",
    opening="<|channel|>final<|message|>",
)
GRANITE = Format(
    GRANITE_TEMPLATE,
    bos=None,
    ends="<|end_of_text|>",
    special="<|start_of_role|> <|end_of_role|>",
    plain=TAGS,
    call=TAGGED_CALL,
)


class Family(NamedTuple):
    """A format, and a model's configuration: that of its text model, and of the wrapper if it reads images too."""

    format: Format
    model_type: str
    text: dict
    wrapper: dict | None = None


TEXT = {**GROUPED, "max_position_embeddings": 2048}
SLIDING = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 1}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1], "mrope_interleaved": True}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "rope_parameters": {**MROPE, "partial_rotary_factor": 1.0},
}
PER_LAYER_INPUTS_AND_SHARED_KV = {
    "num_hidden_layers": 4,
    "layer_types": SLIDING["layer_types"] * 2,
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 640,
    "global_head_dim": 8,
}
MAMBA = {
    "layer_types": ["mamba", "attention"],
    "mamba_n_heads": 4,
    "mamba_d_head": 16,
    "mamba_d_state": 4,
    "mamba_chunk_size": 16,
    "shared_intermediate_size": 48,
}
TOWER = {"hidden_size": 16, "intermediate_size": 16}
VISION = {**TOWER, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_VISION = {**TOWER, "depth": 1, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 4}

CHAT_FAMILIES = {
    "llama3": Family(LLAMA, "llama", {"tie_word_embeddings": True}),
    "qwen3": Family(QWEN3, "qwen3", {}),
    "qwen3-vl": Family(
        QWEN3_VL,
        "qwen3_vl",
        {"rope_parameters": MROPE},
        {"vision_config": {**QWEN_VISION, "deepstack_visual_indexes": []}},
    ),
    "qwen3.5": Family(QWEN3_5, "qwen3_5", LINEAR_ATTENTION, {"vision_config": QWEN_VISION}),
    "gemma3": Family(GEMMA3, "gemma3_text", SLIDING),
    "gemma3-vision": Family(
        GEMMA3,
        "gemma3",
        SLIDING,
        {"vision_config": {**VISION, "image_size": 8, "patch_size": 4}, "mm_tokens_per_image": 4},
    ),
    "gemma4": Family(GEMMA4, "gemma4", SLIDING | PER_LAYER_INPUTS_AND_SHARED_KV, {}),
    "mistral": Family(MISTRAL_7B, "mistral", {}),
    "mistral3": Family(
        MISTRAL, "mistral3", {"model_type": "mistral"}, {"vision_config": {**VISION, "model_type": "pixtral"}}
    ),
    "phi3": Family(PHI3, "phi3", {}),
    "phi4-mini": Family(PHI4_MINI, "phi3", {"tie_word_embeddings": True, "partial_rotary_factor": 0.75}),
    "gpt-oss": Family(HARMONY, "gpt_oss", SLIDING | EXPERTS),
    "granite4": Family(GRANITE, "granitemoehybrid", MAMBA | EXPERTS),
}


def tiny_chat_model(name):
    """Return the model and the tokenizer of one of `CHAT_FAMILIES`."""
    family = CHAT_FAMILIES[name]
    tokenizer = family_tokenizer(family.format)
    ends = tokenizer.convert_tokens_to_ids(family.format.ends.split())
    tokens = {"pad_token_id": tokenizer.pad_token_id, "bos_token_id": tokenizer.bos_token_id, "eos_token_id": ends[0]}
    text = {**TEXT, **family.text, **tokens, "vocab_size": len(tokenizer)}
    torch.manual_seed(0)
    if family.wrapper is None:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family.model_type, **text))
    else:
        config = AutoConfig.for_model(family.model_type, text_config=text, **family.wrapper)
        model = AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = ends
    return model.eval(), tokenizer


def family_tokenizer(format):
    template = format.template if "{" in format.template else trl_template(format.template)
    tokenizer = tiny_tokenizer(
        chat_template=template, bos_token=format.bos, eos_token=format.ends.split()[0], pad_token="<end>"
    )
    special = f"{format.ends} {format.special}".split()
    tokenizer.add_tokens([AddedToken(mark, special=True, normalized=False) for mark in special])
    tokenizer.add_tokens(format.plain.split())
    if format.bos:
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single=[format.bos, "$A"], special_tokens=[(format.bos, tokenizer.bos_token_id)]
        )
    return tokenizer


def trl_template(name):
    """Read from its file, since importing trl takes seconds."""
    return distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja").read_text(encoding="utf-8")


def tool_round(format, result):
    """Return the messages of `CALL` and its `result`, as the family's template takes them."""
    call = {"tool_calls": [{"type": "function", "id": "a1b2c3d4e", "function": CALL}], "content": ""}
    return [
        {"role": "assistant", **(call if format.reads_calls else {"content": format.call})},
        {"role": "tool", "name": "track", "tool_call_id": "a1b2c3d4e", "content": result},
    ]
