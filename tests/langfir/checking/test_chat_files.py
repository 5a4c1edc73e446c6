import json

import pytest

from langfir.checking import Chat, read_chats, read_prompts

SYSTEM = {"role": "system", "content": "Be kind."}
USER = {"role": "user", "content": "Wo liegt Bern?"}
ANSWER = {"role": "assistant", "content": "In der Schweiz."}
TURNS = [SYSTEM, USER, ANSWER]
SHAREGPT = [
    {"from": name, "value": turn["content"]} for name, turn in zip(("system", " Human", "gpt"), TURNS, strict=True)
]
TOOL = {"type": "function", "function": {"name": "locate", "parameters": {}}}


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


@pytest.mark.parametrize(
    ("name", "content", "count"),
    [
        ("a.jsonl", lines(*[{"user": "u_7", "messages": TURNS}] * 2), 2),
        ("a.json", json.dumps({"messages": TURNS}, indent=2), 1),
        ("a.json", json.dumps([{"conversations": SHAREGPT}] * 2), 2),
        ("a.json", json.dumps(TURNS), 1),
        ("a.json", json.dumps([TURNS, TURNS], indent=2), 2),
        ("a.jsonl", lines(TURNS, TURNS), 2),
        ("a.jsonl", lines(*TURNS), 1),
        ("a.jsonl", lines({"system": "Be kind.", "messages": [USER]}), 1),
        ("a.csv", "user,System,Question\nbo@example.org,Be kind.,Wo liegt Bern?\n", 1),
    ],
)
def test_every_layout_gives_the_same_chats_and_prompts(name, content, count, tmp_path):
    (tmp_path / name).write_text(content)
    assert read_chats(tmp_path / name) == [Chat([SYSTEM, USER])] * count
    assert list(read_prompts(tmp_path / name)) == [USER["content"]] * count


def test_python_lists_may_mix_their_kinds():
    items = [USER["content"], [USER, ANSWER], {"prompt": USER["content"]}, Chat([USER])]
    assert read_chats(items) == read_chats(iter(items)) == [Chat([USER])] * 4


def test_tool_calls_get_the_shape_that_templates_read():
    call = {"id": "1", "type": "function", "function": {"name": "locate", "arguments": '{"city": "Bern"}'}}
    turns = [USER, {"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": {"x": 7}}]
    (chat,) = read_chats([{"messages": [*turns, ANSWER], "tools": [TOOL["function"]]}])
    assert chat.tools == [TOOL]
    assert [message["content"] for message in chat.messages] == [USER["content"], "", '{"x": 7}']
    assert chat.messages[1]["tool_calls"][0]["function"]["arguments"] == {"city": "Bern"}


def test_a_table_gives_context_answers_and_language(tmp_path):
    (tmp_path / "a.csv").write_text(
        'context,question,gold,language\nText.,Wo?,"[""a"", ""b""]",German\n,Wann?,1291,deu\n'
    )
    assert read_chats(tmp_path / "a.csv") == [
        Chat([{"role": "user", "content": "Text.\n\nWo?"}], None, ("a", "b"), "de"),
        Chat([{"role": "user", "content": "Wann?"}], None, ("1291",), "de"),
    ]


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ([{"role": "user", "content": [{"type": "image_url"}]}], "item 2: .*'image_url'"),
        ([ANSWER], "item 2: only the assistant speaks"),
        ({"user": "u_7", "body": "Why?"}, "item 2: no column is named"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_place(item, cause):
    with pytest.raises(ValueError, match=cause):
        read_chats(["Why not?", item])
