"""An adapter is taught what the guard writes, on chats of every kind, and learns when to act and when not to."""

import itertools
from dataclasses import replace

import pytest
import torch

import langfir
from acros_common.language_id import default_identifier
from langfir.checking import read_chats
from langfir.clamp.contrast import EMBEDDED_LANGUAGES
from langfir.guard.answer import Correction
from langfir.serving.fitting import fit_adapter, log_probabilities
from langfir.serving.lora import adapted, find_outlets
from langfir.serving.practice_chats import KINDS, _topics, practice_chats
from langfir.serving.teaching import Lesson, Teacher
from support.scripted import Script, chat_tokenizer
from support.tiny import tiny_backbone, tiny_clamp

TOKENIZER = chat_tokenizer()
CALL = '<tool_call>\n{"name": "get_status"}\n</tool_call>'


def new_teacher(tokenizer=TOKENIZER, **config):
    model = tiny_backbone(vocab_size=len(TOKENIZER), **config)
    return Teacher(model, tokenizer, tiny_clamp(), 1.0, True, {})


THREE_ROUNDS = 3 * sum(KINDS.values())


def some_chats(count=THREE_ROUNDS, languages=EMBEDDED_LANGUAGES, **options):
    return list(itertools.islice(practice_chats(languages, 0.25, **options), count))


def test_a_lesson_has_the_guards_correction_and_the_models_own_tool_call(monkeypatch):
    teacher = new_teacher()
    answers = {
        "[prose]": ["The parcel is on its way.", "Das Paket ist unterwegs."],
        "[call]": [CALL, "Das ist falsch."],
    }
    script, generate = Script(teacher.model, TOKENIZER, answers), teacher.model.generate
    monkeypatch.setattr(teacher.model, "generate", lambda **kwargs: generate(**kwargs | {"logits_processor": [script]}))
    prose, call = teacher.teach(read_chats(["[prose] Wo ist mein Paket?", "[call] Wo ist es denn?"]), progress=False)
    assert "Das Paket ist unterwegs.".startswith(prose.answer.text) and len(prose.answer.corrections) == 1
    assert CALL.startswith(call.answer.text) and not call.answer.corrections
    for lesson in (prose, call):
        assert lesson.tokens[:, 0].tolist() == lesson.answer.tokens


def test_an_answer_in_a_wrong_language_or_that_repeats_the_question_is_not_taught():
    corrected = (Correction("opening", 0, "The"),)
    texts = ["Das Paket ist auf dem Weg zu Ihnen.", "The parcel is on its way to you.", "Wo ist mein Paket?", CALL]
    texts.append("Das Paket für Sie und Ihre Familie ist schon unterwegs and will be there")
    lessons = [Lesson([], langfir.Completion(text, [1], True, "de", corrected), None, None) for text in texts]
    kept = new_teacher().good_lessons(read_chats(["Wo ist mein Paket?"] * 5), lessons)
    assert [lesson.answer.text for lesson in kept] == [texts[0], CALL]


@pytest.mark.parametrize("text", [CALL, '{\n  "topic": "Paket", "urg', "```python\ndef largest(numbers):"])
def test_json_and_code_are_in_no_language_so_their_odds_are_taught_as_they_are(text):
    lessons = [
        Lesson([], langfir.Completion(each, [1], True, "de"), None, None) for each in (text, "Es ist noch nicht da.")
    ]
    kept = new_teacher().good_lessons(read_chats(["Wo ist mein Paket?"] * 2), lessons)
    assert [lesson.answer.language for lesson in kept] == [None, "de"]


def test_an_adapter_learns_to_change_some_answers_and_to_leave_others():
    teacher = new_teacher(intermediate_size=128)
    model = teacher.model
    chats = read_chats([f"{number} {word}" for word in ("Paket", "parcel") for number in range(12)])
    plain = replace(teacher, strength=0.0).teach(chats, progress=False)
    steered = replace(teacher, is_guard=False).teach(chats, progress=False)
    lessons = steered[:12] + plain[12:]

    def first_tokens():
        return [int(each[0].argmax()) for each in log_probabilities(model, lessons)]

    before = first_tokens()
    with adapted(model, fit_adapter(model, find_outlets(model, [0, 1]), lessons, 16, 1200, progress=False)):
        after = first_tokens()
    wanted = torch.tensor([lesson.answer.tokens[0] for lesson in lessons])
    assert (torch.tensor(before) == wanted)[:12].sum() <= 4
    assert all(half.sum() >= 9 for half in (torch.tensor(after) == wanted).chunk(2))


def test_the_users_chats_arrive_whole_and_leave_room_for_built_in_ones():
    messages = [
        {"role": role, "content": f"{role} text"} for role in ("system", "user", "assistant", "user", "tool", "user")
    ]
    own = read_chats([messages, *(f"prompt {number}" for number in range(40))])
    teacher = new_teacher()
    chats = teacher.choose_chats(own, 20, held_out=False, room=16)
    assert chats[:10] == own[:10] and len(chats) == 20 and not any(chat in own for chat in chats[10:])
    assert TOKENIZER.decode(teacher.encode(chats[0])).count(" text") == len(messages)


def test_a_chat_that_is_too_long_is_left_out_aloud_or_refused():
    long, short = read_chats(["word " * 600, "Why?"])
    with pytest.warns(UserWarning, match="1 of 2 chats have more than 496 tokens"):
        assert new_teacher().choose_chats([long, short], 8, held_out=False, room=16)[0] == short
    with pytest.raises(ValueError, match="shorten them"):
        new_teacher().choose_chats([long], 8, held_out=False, room=16)


def test_the_built_in_chats_are_the_same_on_every_run_and_have_tools_turns_and_system_prompts():
    chats = some_chats()
    assert chats == some_chats()
    assert {message["role"] for chat in chats for message in chat.messages} == {"system", "user", "assistant", "tool"}
    assert any(chat.tools for chat in chats) and len({chat.language for chat in chats}) > 10
    assert {chat.language for chat in some_chats(languages=["en", "de", "cs"])} == {"en", "de", None}


def test_no_held_out_text_or_tool_is_trained_on():
    texts = [topic["text"][:30] for topics in _topics().values() for topic in topics if "text" in topic]
    trained, held_out = (str([chat.messages for chat in some_chats(600, held_out=flag)]) for flag in (False, True))
    assert sum(text in held_out for text in texts) >= 6 and not any(t in trained and t in held_out for t in texts)


def test_each_built_in_question_is_in_the_language_that_it_is_filed_under():
    questions = [pair for topics in _topics().values() for topic in topics for pair in topic["questions"].items()]
    doubtful = [words for code, words in questions if code not in default_identifier().guesses(words, 0.01)]
    assert len(questions) > 400 and len(doubtful) <= 2, doubtful
