import pytest

import langfir
from langfir.vector.generation import Completion
from support.judges import TopicEncoder
from support.tiny import tiny_backbone, tiny_tokenizer, tiny_vector

TEMPLATE = "{% for message in messages %}{{ message.content }} {% endfor %}{{ ending }}"
PROMPTS = ["Why?", "The old town"]


@pytest.fixture
def judges(language_id):
    return {"language_id": language_id, "similarity_model": TopicEncoder()}


def test_each_way_gives_the_answers_that_its_name_says(judges):
    model = tiny_backbone(initializer_range=0.5)
    tokenizer = tiny_tokenizer(chat_template=TEMPLATE)
    vector = tiny_vector(scale=100.0)
    options = {"max_new_tokens": 5, "chat_template_kwargs": {"ending": "So"}}
    result = langfir.check(model, tokenizer, vector, PROMPTS, guard=False, **options, **judges)

    plain = [f"{prompt} So" for prompt in PROMPTS]
    prompted = [f"Always answer in German. {text}" for text in plain]
    ways = {
        "unsteered": (plain, None),
        "system prompt": (prompted, None),
        "vector": (plain, vector),
        "both": (prompted, vector),
    }
    assert list(result.metrics) == list(ways)
    for way, (texts, steering) in ways.items():
        expected = langfir.continue_texts(model, tokenizer, texts, steering, guard=False, max_new_tokens=5)
        assert [row["answers"][way]["text"] for row in result.rows] == [text.lstrip(" ") for text in expected]
    assert len({answer["text"] for answer in result.rows[0]["answers"].values()}) == 4


def test_a_guard_is_compared_with_the_language_named_for_each_chat(monkeypatch):
    seen = []

    def complete(model, tokenizer, chats, guard, *, tools, **options):
        seen.extend((guard is not None, chat[0]["content"], tools) for chat in chats)
        return [Completion(chat[-1]["content"], [1], True) for chat in chats]

    monkeypatch.setattr("langfir.checking.ways.complete", complete)
    monkeypatch.setattr("langfir.checking.ways.load_encoder", None)
    tools = [{"type": "function", "function": {"name": "track", "parameters": {"type": "object", "properties": {}}}}]
    chats = [
        {"system": "Be brief.", "prompt": "Wo ist mein Paket?", "tools": tools},
        {"system": "Be kind.", "prompt": "¿Cuánto dura la garantía de la lámpara?", "answer": "garantía"},
    ]
    guard = object()
    result = langfir.check(tiny_backbone(), tiny_tokenizer(chat_template=TEMPLATE), guard, chats)

    assert list(result.metrics) == ["unsteered", "system prompt", "guard"]
    assert (False, "Always answer in German.\n\nBe brief.", tools) in seen
    assert (False, "Always answer in Spanish.\n\nBe kind.", None) in seen
    assert (True, "Be brief.", tools) in seen
    assert [row["answers"]["guard"]["text"] for row in result.rows] == [chat["prompt"] for chat in chats]
    assert result.metrics["guard"]["language_and_correct"] == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"prompts": []}, "no chat"),
        ({"prompts": ["Why?", "word " * 5000], "batch_size": 1}, "tokens"),
        ({"vector": tiny_vector(layer=9)}, "layer"),
        ({"tokenizer": tiny_tokenizer()}, "no chat template"),
        ({"language_id": "missing.ftz"}, "no such file"),
    ],
)
def test_bad_input_fails_before_anything_is_generated(changes, message, judges):
    model = tiny_backbone()
    model.generate = None
    arguments = {"tokenizer": tiny_tokenizer(chat_template=TEMPLATE), "vector": tiny_vector(), "prompts": PROMPTS}
    with pytest.raises((ValueError, OSError), match=message):
        langfir.check(model, **(arguments | judges | changes))
