import pytest

from langfir.vector.chats import as_messages, encode_chat
from support.tiny import TURNS, tiny_tokenizer

ONLY = "{%% for m in messages if m.role in %r %%}{{ '<' + m.role + '>' + m.content | trim }}{%% endfor %%}"
PLAIN = ONLY % ["user", "assistant"]
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no system') }}{% endif %}" + PLAIN
USER = {"role": "user", "content": "Why?"}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look", "arguments": {"a": 1}}}]}


def read(template, messages, **options):
    tokenizer = tiny_tokenizer(chat_template=template)
    return tokenizer.decode(encode_chat(tokenizer, messages, options))


@pytest.mark.parametrize("role", ["user", "User", " human "])
def test_text_parts_and_other_spellings_of_a_role_arrive(role):
    parts = [{"type": "text", "text": "One."}, {"type": "input_text", "text": "Two. "}]
    assert read(PLAIN, [{"role": role, "content": parts}]) == "<user>One.\nTwo."


@pytest.mark.parametrize("template", [PLAIN, NO_SYSTEM])
def test_a_system_text_with_no_place_starts_the_users_turn(template):
    assert read(template, as_messages("Why?", "Be kind.")) == "<user>Be kind.\n\nWhy?"


def test_a_template_that_joins_arguments_gets_them_as_text():
    template = "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
    template += "{{ c.function.name + c.function.arguments }}{% endfor %}{% endfor %}"
    assert read(template, [USER, CALL, USER]) == 'Why?look{"a": 1}Why?'


@pytest.mark.parametrize(
    ("messages", "options", "lost"),
    [
        ([{"role": "customer", "content": "Why?"}], {}, "'customer'"),
        ([USER, {"role": "tool", "content": "7"}], {}, "'tool'"),
        ([USER, CALL, USER], {}, "the call of the tool 'look'"),
        ([USER], {"tools": [{"type": "function", "function": {"name": "look"}}]}, "the tools"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "'image'"),
    ],
)
def test_what_would_be_lost_is_refused_by_name(messages, options, lost):
    with pytest.raises(ValueError, match=lost):
        read(PLAIN, messages, **options)


def test_a_long_message_is_tokenized_in_parts_to_the_same_ids():
    tokenizer = tiny_tokenizer(chat_template=TURNS)
    messages = as_messages("the old mill " * 30_000)
    whole = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert encode_chat(tokenizer, messages, {}) == whole
