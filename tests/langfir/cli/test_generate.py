import json
from argparse import Namespace

import pytest

import langfir
from acros_common.samples import sample_path
from langfir.cli import generate, main
from langfir.cli.generate import _prompt
from support.cli import printed, refusal
from support.tiny import sentencepiece_tokenizer, tiny_backbone, tiny_vector

CHAT = [
    {"role": "user", "content": "the old"},
    {"role": "assistant", "content": "mill"},
    {"role": "user", "content": "a river"},
]


def test_a_chat_is_answered_as_from_python(tmp_path, monkeypatch, capsys):
    loaded = tiny_backbone(), sentencepiece_tokenizer()
    monkeypatch.setattr(generate, "load_model", lambda *_: loaded)
    monkeypatch.chdir(tmp_path)
    vector = tiny_vector()
    vector.save_pretrained("vectors")
    (tmp_path / "whole.json").write_text(json.dumps(CHAT))
    (tmp_path / "history.json").write_text(json.dumps(CHAT[:2]))
    command = ["generate", "--model", "x", "--max_new_tokens", 4, "--system", "stood"]
    command += ["--chat_template_kwargs", '{"enable_thinking": false}']

    (expected,) = langfir.continue_texts(
        *loaded, [CHAT], vector, system="stood", enable_thinking=False, max_new_tokens=4
    )
    assert printed(main, capsys, *command, "--messages", "whole.json") == expected + "\n"
    assert printed(main, capsys, *command, "--messages", "history.json", "a river") == expected + "\n"
    first, again, other = (printed(main, capsys, *command, "a", "--top_p", 0.9, "--seed", seed) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "prompt is missing"),
        (["--messages", sample_path("prose.txt")], "chats; give one"),
        (["a", "--chat_template_kwargs", "[]"], "JSON object"),
        (["a", "--temperature", "0"], "--temperature"),
        (["a", "--top_p", "90"], "--top_p"),
        (["a", "--strength", "nan"], "--strength"),
        (["a", "--seed", "-1"], "--seed"),
        (["a", "--stop_strings", ""], "--stop_strings"),
    ],
)
def test_bad_input_is_refused_before_anything_loads(argv, message, capsys):
    assert message in refusal(main, capsys, "generate", *argv)


@pytest.mark.parametrize("as_request", [True, False])
def test_messages_may_be_a_request_body_or_json_lines(as_request, tmp_path):
    turns = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because"}]
    tools = [{"type": "function", "function": {"name": "look"}}]
    records = [{"messages": turns, "tools": tools}] if as_request else turns
    (tmp_path / "chat.jsonl").write_text("\n".join(map(json.dumps, records)))
    flags = Namespace(messages=tmp_path / "chat.jsonl", prompt=None, chat_template_kwargs=None)
    assert _prompt(flags) == (turns, {"tools": tools} if as_request else {})
