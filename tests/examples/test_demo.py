"""The demo's logic, without its page."""

import functools
import runpy
import threading
from types import SimpleNamespace

import pytest

import acros
import langfir
from support.paths import EXAMPLES
from support.scripted import Script, chat_tokenizer
from support.tiny import tiny_backbone, tiny_clamp, tiny_tokenizer

QUESTION = "Wohin fließt der Fluss am Ende?"
PROMPT = "They walked to the river and"
ENGLISH, GERMAN = "The river goes to the sea.", "Der Fluss fließt in das Meer."


@pytest.fixture(scope="module")
def demo():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "demo.py")))


@pytest.fixture(scope="module")
def senses(demo):
    return demo.Words(tiny_backbone(), tiny_tokenizer())


def whole(text):
    return text.rstrip("\N{REPLACEMENT CHARACTER}")


def continuation_alone(demo, senses, meaning):
    edit = meaning and acros.read_as(senses.model, senses.tokenizer, "river", meaning)
    inputs = senses.tokenizer(PROMPT, return_tensors="pt")
    (tokens,) = acros.generate(senses.model, edit, **inputs, max_new_tokens=demo.CONTINUATION_TOKENS)
    return whole(senses.tokenizer.decode(tokens[inputs.input_ids.shape[1] :], skip_special_tokens=True))


def last_of_each_in_step(model, streams):
    """Run two streams so that neither call makes a step without the other."""
    both = threading.Barrier(2, timeout=20)
    results = {}

    def wait(*_):
        if threading.current_thread().name.startswith("ThreadPoolExecutor"):
            both.wait()

    def read(number):
        *_, results[number] = streams[number]

    with model.get_output_embeddings().register_forward_pre_hook(wait):
        readers = [threading.Thread(target=read, args=[number]) for number in range(2)]
        for reader in readers:
            reader.start()
        for reader in readers:
            reader.join()
    return results[0], results[1]


def test_the_replies_grow_nothing_is_taken_back_and_the_correction_is_marked(demo, monkeypatch):
    tokenizer = chat_tokenizer()
    model = tiny_backbone(vocab_size=len(tokenizer))
    script = Script(model, tokenizer, {QUESTION: [ENGLISH, GERMAN]})
    monkeypatch.setattr(langfir, "complete", functools.partial(langfir.complete, logits_processor=[script]))
    turn = demo.Turn(QUESTION)
    texts = [turn.guarded.text for _ in demo.Chat(model, tokenizer, tiny_clamp(), 64).answer([turn], "")]
    assert (turn.plain.text, turn.guarded.text) == (ENGLISH, GERMAN) and len(texts) > 10
    assert all(GERMAN.startswith(text) for text in texts)
    (_, discarded), (text, _) = turn.guarded.pieces
    assert ENGLISH.startswith(discarded) and discarded and text == GERMAN


def test_each_side_sees_the_article_once_and_its_own_replies(demo):
    turns = [demo.Turn("One?", demo.Reply("Yes."), demo.Reply("Ja.")), demo.Turn("Two?")]
    contents = [message["content"] for message in demo.messages_of(turns, "Article.", "guarded")]
    assert contents == ["Article.\n\nOne?", "Ja.", "Two?"]


def test_two_visitors_at_once_keep_their_own_edits(demo, senses):
    meanings = ["money", "a cold morning"]
    results = last_of_each_in_step(senses.model, [senses.continuations(PROMPT, "river", each) for each in meanings])
    assert results[0][1] != results[1][1]
    for meaning, texts in zip(meanings, results, strict=True):
        assert texts == [continuation_alone(demo, senses, None), continuation_alone(demo, senses, meaning)]


def test_pasted_paths_are_texts_and_not_files(demo, senses, tmp_path):
    (tmp_path / "secret.txt").write_text("The river is secret.")
    with pytest.raises(ValueError, match="river"):
        senses.meanings("river", demo.corpus(str(tmp_path / "secret.txt"), None, ""))


def test_an_upload_is_named_without_its_folder_and_its_column_can_be_chosen(demo, tmp_path):
    path = tmp_path / "mine.csv"
    path.write_text("left,right\nOne. Two.,Three\n")
    with pytest.raises(ValueError, match="^mine.csv"):
        demo.corpus("", str(path), "")
    assert demo.corpus("", str(path), "left") == ["One.", "Two."]


def test_generation_stops_when_its_reader_leaves(demo, tokenizer):
    ids = tokenizer([PROMPT], return_tensors="pt").input_ids
    stopped = []

    def generate(stopping_criteria, streamer):
        (criterion,) = stopping_criteria
        streamer.put(ids)
        streamer.put(ids[:, 0])
        for _ in range(1_000_000):
            if criterion(ids, None).all():
                return stopped.append(True)

    texts = demo.stream(generate, tokenizer)
    next(texts)
    texts.close()
    assert stopped
