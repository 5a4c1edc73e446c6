"""The Modelfile from which `ollama create` builds a model that chats as it does in Transformers."""

import re

from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from acros_common.json_types import JsonObject
from acros_common.models.generation import end_tokens
from langfir.clamp.conversations import NO_THINKING
from langfir.serving.chat_layout import ChatLayout, Inexpressible, after_answer, before_answer
from langfir.serving.gguf_files import GgufModel
from langfir.serving.go_template import go_template
from langfir.vector.markup import THINKING_MARKS

#: Ollama's own code for chat formats whose tool calls are no JSON, by llama.cpp's name of the architecture.
BUILT_IN = {"qwen35": "qwen3.5", "qwen35moe": "qwen3.5", "gemma4": "gemma4"}
HARMONY = "<|channel|>"  # Ollama parses gpt-oss's channels by itself.
REMEDY = "export a LoRA with its GGUF adapter instead, for llama.cpp's server, which runs Jinja templates"
NO_TOOLS = "# Ollama refuses requests with tools: the chat template has none, or none in a form that Ollama can render."


def modelfile(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    base: GgufModel,
    gguf_name: str,
    template_kwargs: JsonObject,
) -> str:
    """Return a Modelfile for `gguf_name`, a merged copy of `base` in the same folder.

    It has the model's chat template, stop tokens and sampling. Thinking is off, as when the adapter is fitted, unless
    `template_kwargs` turn it on.

    Raises:
        ValueError: If Ollama cannot render the model's chats.
    """
    template_kwargs = NO_THINKING | template_kwargs
    if tokenizer.chat_template or "chat_template" in template_kwargs:
        try:
            chat_format = _chat_format(tokenizer, base, template_kwargs)
            ending = after_answer(tokenizer, template_kwargs)
        except Inexpressible as error:
            raise ValueError(f"Ollama cannot hold this model's chat template, since {error}; {REMEDY}") from error
    else:
        chat_format = ["# This model has no chat template, so it continues the prompt.", "TEMPLATE {{ .Prompt }}"]
        ending = ""
    parameters = [f"stop {_value(stop)}" for stop in _stops(model, tokenizer, ending)]
    parameters += [f"{name} {value}" for name, value in _sampling(model.generation_config).items()]
    return "\n".join([f"FROM ./{gguf_name}", *(f"PARAMETER {each}" for each in parameters), *chat_format, ""])


def _chat_format(tokenizer: PreTrainedTokenizerBase, base: GgufModel, template_kwargs: JsonObject) -> list[str]:
    source = str(template_kwargs.get("chat_template") or tokenizer.chat_template)
    opening = before_answer(tokenizer, template_kwargs)
    parser = BUILT_IN.get(base.architecture)
    if parser == "qwen3.5" and "<function=" in source:  # A fine-tune may have a template of another kind.
        return _built_in(parser, parser)
    if parser == "gemma4" and "<|turn>" in source:
        opens_empty_thought = "<channel|>" in before_answer(tokenizer, template_kwargs | NO_THINKING)
        return _built_in("gemma4-large" if opens_empty_thought else "gemma4-small", parser)

    layout = ChatLayout(tokenizer, template_kwargs)
    marks = [(start, end) for start, end in THINKING_MARKS.items() if start in source and end not in opening]
    thinking = marks[0] if marks and HARMONY not in source else None
    template = go_template(layout, _added_bos(tokenizer, base), thinking)
    return [*([] if layout.tools else [NO_TOOLS]), f'TEMPLATE """{template}"""']


def _built_in(renderer: str, parser: str) -> list[str]:
    comment = '# Ollama renders this family\'s chats itself. The model thinks unless a request has "think": false.'
    return [comment, "TEMPLATE {{ .Prompt }}", f"RENDERER {renderer}", f"PARSER {parser}"]


def _added_bos(tokenizer: PreTrainedTokenizerBase, base: GgufModel) -> str:
    """Return the token that Ollama puts before every prompt, if any."""
    adds_bos = base.merged_adds_bos
    if adds_bos is None:
        adds_bos = tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
    return (tokenizer.bos_token or "") if adds_bos else ""


def _stops(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, ending: str) -> list[str]:
    """Return the model's end tokens, and the special token that starts a turn's `ending`, which some configs lack."""
    stops = {tokenizer.decode([token]) for token in end_tokens(model, tokenizer) if token < len(tokenizer)}
    stops |= {token for token in tokenizer.get_added_vocab() if ending.lstrip().startswith(token)}
    return sorted(stop for stop in stops if stop.strip())


def _sampling(config: GenerationConfig) -> dict[str, float]:
    """Return the model's sampling, with Transformers' defaults. Ollama's would penalise every repeated token."""
    penalty = {"repeat_penalty": config.repetition_penalty or 1}
    if not config.do_sample:
        return {"temperature": 0, **penalty}
    defaults = {"temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0}
    given = {name: getattr(config, name) for name in defaults if getattr(config, name) is not None}
    return defaults | given | penalty


def _value(text: str) -> str:
    """Return `text` as a Modelfile's value, which has no escapes."""
    return f'"""{text}"""' if re.search('["\n]', text) else f'"{text}"'
