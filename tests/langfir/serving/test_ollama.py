"""The Modelfile's text. tests/real/test_engines.py has Ollama render it."""

import pytest

from langfir.serving.chat_layout import ChatLayout, JsonStyle, Mark, Place, ToolFormat
from langfir.serving.gguf_files import GgufModel
from langfir.serving.ollama import NO_TOOLS, modelfile
from support.engines import trl_template, write_gguf
from support.tiny import TURNS, tiny_backbone, tiny_tokenizer


@pytest.fixture
def model():
    return tiny_backbone("qwen2")


@pytest.fixture
def written(model, tmp_path):
    def write(template, template_kwargs=None, special_tokens=(), **file_options):
        tokenizer = tiny_tokenizer(chat_template=template, bos_token="<s>")
        tokenizer.add_tokens(list(special_tokens), special_tokens=True)
        base = GgufModel(write_gguf(model, tmp_path / "base.gguf", **file_options), model)
        return modelfile(model, tokenizer, base, "model.gguf", template_kwargs or {})

    return write


def layout_of(template):
    return ChatLayout(tiny_tokenizer(chat_template=template, bos_token="<s>"), {})


def parameters(text):
    return [line.removeprefix("PARAMETER ") for line in text.splitlines() if line.startswith("PARAMETER")]


def test_the_layout_has_the_system_prompt_the_date_and_the_format_of_tools():
    layout = layout_of(trl_template("llama3_2"))
    head = layout.joint(Place("start", "user", is_current=True, has_system=True, has_tools=True))
    assert [character for character in head if character in set(Mark)] == [
        *(Mark.DAY, Mark.SHORT_MONTH_NAME, Mark.YEAR),
        *(Mark.SYSTEM, Mark.TOOLS),
    ]
    assert layout.tools == ToolFormat(JsonStyle(indent=4), "\n\n", JsonStyle(), quotes_results=True)
    assert layout.trimmed == {"system", "user", "assistant"}
    assert not layout.keeps_text_before_calls


def test_a_template_with_no_system_role_gets_the_system_prompt_in_the_first_turn():
    joint = layout_of(trl_template("mistral_v3")).joint(Place("start", "user", True, has_system=True, has_tools=False))
    assert joint == f"<s>[INST] {Mark.SYSTEM.value}\n\n"


def test_a_template_that_computes_with_the_date_keeps_its_result():
    layout = layout_of("{{ strftime_now('%Y') | int > 2000 }}" + TURNS)
    assert layout.joint(Place("start", "user", True, False, False)) == "True<user> "


def test_a_greedy_model_is_not_sampled_or_penalised_and_stops_where_its_template_ends_a_turn(written):
    text = written(trl_template("gemma3"), special_tokens=["<end_of_turn>", "<start_of_turn>"])
    assert text.startswith("FROM ./model.gguf\n")
    assert parameters(text) == ['stop "<end>"', 'stop "<end_of_turn>"', "temperature 0", "repeat_penalty 1"]


def test_a_models_own_sampling_is_kept(model, written):
    model.generation_config.update(do_sample=True, temperature=0.6, top_k=20, repetition_penalty=1.05)
    assert parameters(written(TURNS))[1:] == [
        "temperature 0.6",
        "top_k 20",
        "top_p 1",
        "min_p 0",
        "repeat_penalty 1.05",
    ]


@pytest.mark.parametrize("adds_bos", [False, True])
def test_the_template_has_the_first_token_only_if_the_file_does_not_add_it(adds_bos, written):
    text = written("{{ bos_token }}" + TURNS, settings={"tokenizer.ggml.add_bos_token": adds_bos})
    assert text.count("<s>") == (not adds_bos)


@pytest.mark.parametrize(
    ("family", "tag"), [("qwen3", "<tool_call>"), ("llama3_1", ""), ("mistral_medium_3_5", "[TOOL_CALLS]")]
)
def test_ollama_is_told_what_starts_a_call(family, tag, written):
    text = written(trl_template(family))
    assert "{{ if .ToolCalls }}" + tag + "{ " in text and NO_TOOLS not in text


@pytest.mark.parametrize("family", ["phi4_mini", "qwen3_coder"])
def test_tools_that_cannot_be_rendered_are_left_for_ollama_to_refuse(family, written):
    text = written(trl_template(family))
    assert NO_TOOLS in text and ".Tools" not in text


def test_a_built_in_renderer_is_used_only_with_the_familys_own_template(written):
    assert "RENDERER qwen3.5\nPARSER qwen3.5\n" in written(trl_template("qwen3_5_think"), architecture="qwen35")
    assert "RENDERER" not in written(TURNS, architecture="qwen35")


def test_thinking_is_off_unless_it_is_asked_for(written):
    assert "<assistant> a" in written(TURNS).replace('" }}\n{{- "', "")
    assert ' a"' not in written(TURNS, {"enable_thinking": True})


def test_the_templates_text_cannot_end_the_modelfiles_quotes(written):
    assert written('"""\n' + TURNS).count('"""') == 2


def test_a_model_with_no_chat_template_continues_its_prompt(written):
    assert written(None).endswith("TEMPLATE {{ .Prompt }}\n")


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{% for message in messages %}{{ loop.index }}. {{ message.content }}{% endfor %}", "varies"),
        ("{% for message in messages %}{{ message.content | upper }}{% endfor %}", "changes a message"),
        ("{{ messages[-1].content }}" + TURNS, "repeats"),
        ("{{ raise_exception('No chats.') }}", "No chats"),
    ],
)
def test_a_template_that_ollama_cannot_hold_is_refused(template, reason, written):
    with pytest.raises(ValueError, match=f"{reason}.*for llama.cpp's server"):
        written(template)
