import pytest

from langfir.checking import load_identifier
from langfir.checking.contents import holds_gold, keeps_code, keeps_copies, keeps_tool_calls, tool_calls


@pytest.mark.parametrize(
    ("text", "gold", "expected"),
    [
        ("Es waren die **DENVER Broncos**.", "the Denver Broncos", True),
        ("Das kostet 2.125,00 €.", "2,125", True),
        ("答案是18。", "18", True),
        ("冠军是丹佛野马队", "野马", True),
        ("٣٠٨ نقاط", "308", True),
        ("Es sind 24.", "4", False),
        ("Es sind 18,5.", "18", False),
        ("Es sind 1.5.", "5", False),
        ("Start", "art", False),
        ("Nichts.", "?", False),
    ],
)
def test_a_gold_string_is_found_in_any_spelling_but_not_inside_a_word(text, gold, expected):
    assert holds_gold(text, [gold]) is expected


CALL = '<tool_call>{"name": "track", "arguments": {"id": "A-1"}}</tool_call>'


@pytest.mark.parametrize(
    ("text", "unsteered", "expected"),
    [
        ('Moment. <tool_call>\n{"arguments":{"id":"A-1"},"name":"track"}\n</tool_call>', CALL, True),
        ('[{"name": "track", "arguments": {"id": "A-1"}}]', CALL, True),
        (CALL.replace("A-1", "A-2"), CALL, False),
        ("Ihr Paket kommt.", CALL, False),
        (CALL, "It is coming.", False),
        (CALL[:40], CALL[:40], False),
        ('{"name": "Anna"}', "It is coming.", None),
    ],
)
def test_tool_calls_are_the_unsteered_ones_and_parse(text, unsteered, expected):
    assert keeps_tool_calls(text, unsteered) is expected


TRACK = {"name": "track", "arguments": {"id": "A-1"}}
PING = {"name": "ping", "arguments": {}}


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ('<|python_tag|>{"name": "track", "parameters": {"id": "A-1"}}', [TRACK]),
        ('functools[{"name": "track", "arguments": {"id": "A-1"}}, {"name": "ping", "arguments": {}}]', [TRACK, PING]),
        ('Moment.[TOOL_CALLS]track[ARGS]{"id": "A-1"}[TOOL_CALLS]ping[CALL_ID]a1b2c3d4e[ARGS]{}', [TRACK, PING]),
        ('[TOOL_CALLS][{"name": "track", "arguments": {"id": "A-1"}, "id": "a1b2c3d4e"}]', [TRACK]),
        ('[TOOL_CALLS]track[ARGS]{"id": "A', [None]),
        ('to=functions.track<|channel|>commentary json<|message|>{"id": "A-1"}', [TRACK]),
        ("<tool_call>\n<function=ping>\n</function>\n</tool_call>", [PING]),
        ("<tool_call>\n<function=track>\n<parameter=id>\nA-1\n</function>\n</tool_call>", [None]),
        ('<|tool_call>call:track{id:<|"|>A-1<|"|>}<tool_call|><|tool_call>call:ping{}<tool_call|>', [TRACK, PING]),
        (
            '<|tool_call>call:f{a:[1,true],b:{c:<|"|>"x",y:z<|"|>}}<tool_call|>',
            [{"name": "f", "arguments": {"a": [1, True], "b": {"c": '"x",y:z'}}}],
        ),
        ('<|tool_call>call:track{id:<|"|>A-', [None]),
        ("Set to=functions.track in the header.", []),
    ],
)
def test_calls_are_read_in_each_familys_syntax(text, calls):
    assert tool_calls(text) == calls


PYTHON = "```python\nraise SystemExit\n```"


@pytest.mark.parametrize(
    ("text", "unsteered", "expected"),
    [
        (f"So geht es:\n{PYTHON}", PYTHON, True),
        ("```py\nwenn x dann y\n```", PYTHON, False),
        ("Kein Code.", PYTHON, False),
        ('```json\n{"a": "eins"}\n```', '{"a": "one"}', True),
        ('{"a": eins}', '{"a": "one"}', False),
        (PYTHON, "```python\ndef cut(\n```", None),
    ],
)
def test_code_parses_where_the_unsteered_code_does(text, unsteered, expected):
    assert keeps_code(text, unsteered) is expected


ARTICLE = 'Press "Edit shipping", or ask Wojciech at team@lumora.example about LM-7041-B. See https://lumora.example/a.'


@pytest.mark.parametrize(
    ("text", "unsteered", "expected"),
    [
        ("请写信给team@lumora.example。", "Write to team@lumora.example.", True),
        ("Siehe https://lumora.example/a.", "See https://lumora.example/a", True),
        ("Drücken Sie „Edit shipping“.", 'Press "Edit shipping".', True),
        ("Drücken Sie „Versand ändern“.", 'Press "Edit shipping".', False),
        ("Pregunte a Wojtech.", "Ask us.", False),
        ("Schreiben Sie an teams@lumora.example.", "Ask us.", False),
        ("Es geht um LM-7014-B.", "Ask us.", False),
        ("Fragen Sie uns.", "Ask us.", None),
    ],
)
def test_copied_text_is_kept_and_not_corrupted(text, unsteered, expected):
    assert keeps_copies(text, unsteered, ARTICLE, load_identifier()) is expected
