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
from support.tiny import TURNS, sentences, tiny_backbone, tiny_clamp, tiny_dictionary, tiny_tokenizer, tiny_vector

QUESTION = "Where does the river go?"
PROMPT = "They walked to the river and"
TOKENS = 8
ENGLISH, GERMAN = "The river goes to the sea.", "Der Fluss fließt in das Meer."


@pytest.fixture(scope="module")
def demo():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / "demo.py")))


@pytest.fixture(scope="module")
def chat(demo):
    return demo.Chat(tiny_backbone(), tiny_tokenizer(chat_template=TURNS), TOKENS)


@pytest.fixture(scope="module")
def senses(demo):
    return demo.Senses(tiny_dictionary(), tiny_tokenizer())


def whole(text):
    return text.rstrip("\N{REPLACEMENT CHARACTER}")


def answer_alone(chat, clamp):
    options = {"chat": True, "max_new_tokens": TOKENS}
    (text,) = langfir.continue_texts(chat.model, chat.tokenizer, [QUESTION], clamp, **options)
    return whole(text).strip()


def continuation_alone(demo, senses, meaning):
    edit = meaning and acros.read_as(senses.model, senses.tokenizer, "river", meaning)
    inputs = senses.tokenizer(PROMPT, return_tensors="pt")
    (tokens,) = acros.generate(senses.model, edit, **inputs, max_new_tokens=demo.CONTINUATION_TOKENS)
    return whole(senses.tokenizer.decode(tokens, skip_special_tokens=True))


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


@pytest.mark.parametrize(("strength", "last"), [(0.0, ENGLISH), (1.0, GERMAN)])
def test_the_answers_grow_and_nothing_is_taken_back(demo, monkeypatch, strength, last):
    tokenizer = chat_tokenizer()
    model = tiny_backbone(vocab_size=len(tokenizer))
    script = Script(model, tokenizer, {QUESTION: [ENGLISH, GERMAN]})
    monkeypatch.setattr(langfir, "generate", functools.partial(langfir.generate, logits_processor=[script]))
    steps = list(demo.Chat(model, tokenizer, 64).answers(QUESTION, tiny_clamp(), strength))
    assert steps[-1] == [ENGLISH, last] and len(steps) > 10
    assert all(last.startswith(steered) for _, steered in steps)


def test_two_visitors_at_once_keep_their_own_languages(chat):
    """These vectors steer every token, since a random model writes no language for the guard to find."""
    clamps = [tiny_vector("de", seed=1), tiny_vector("es", seed=2)]
    results = last_of_each_in_step(chat.model, [chat.answers(QUESTION, clamp, 1.0) for clamp in clamps])
    assert results[0][1] != results[1][1]
    for clamp, (plain, steered) in zip(clamps, results, strict=True):
        assert plain.strip() == answer_alone(chat, None)
        assert steered.strip() == answer_alone(chat, clamp)


def test_two_visitors_at_once_keep_their_own_edits(demo, senses):
    meanings = ["money", "a cold morning"]
    results = last_of_each_in_step(senses.model, [senses.continuations(PROMPT, "river", each) for each in meanings])
    assert results[0][1] != results[1][1]
    for meaning, texts in zip(meanings, results, strict=True):
        assert texts == [continuation_alone(demo, senses, None), continuation_alone(demo, senses, meaning)]


def test_a_clamp_is_reused_only_for_the_same_sentences(demo, chat):
    mine = demo.language_sample(demo.NEW_LANGUAGE, "es", "\n\n".join(sentences("es", 20)))
    built_in = demo.language_sample("Spanish", "", "")
    assert chat.clamp(*mine) is chat.clamp(*mine)
    assert chat.clamp(*mine) is not chat.clamp(*built_in)


def test_pasted_paths_are_sentences_and_not_files(demo, chat, tmp_path):
    paths = [tmp_path / f"{number}.txt" for number in range(20)]
    for path in paths:
        path.write_text("The same sentence in every file.")
    clamp = chat.clamp(*demo.language_sample(demo.NEW_LANGUAGE, "pl", "\n".join(map(str, paths))))
    assert clamp.settings["sentences"] == 20


def test_every_listed_language_has_enough_sentences(demo):
    counts = {len(demo.language_sample(name, "", "")[1]) for name in demo.LANGUAGES}
    assert min(counts) >= demo.MIN_SENTENCES


@pytest.mark.parametrize(
    ("code", "pasted", "message"),
    [
        (" ", "Tak.", "the language code is empty"),
        ("pl", "", "this text has 0"),
        ("pl", "Tak.\n" * 30, "this text has 1$"),
        ("pl", "\n".join(map(str, range(101))), "this text has 101"),
        ("pl", "Tak.\n\n" + "a" * 501, "line 3 of the sentences has 501 characters"),
        ("Polish!", "\n".join(map(str, range(20))), "not a language code"),
    ],
    ids=["no code", "no sentences", "repeats", "too many", "a long line", "a bad code"],
)
def test_a_bad_language_is_refused(demo, chat, code, pasted, message):
    with pytest.raises(ValueError, match=message):
        chat.clamp(*demo.language_sample(demo.NEW_LANGUAGE, code, pasted))


def test_the_shares_are_those_of_the_library(senses):
    texts = [PROMPT, "The river was cold."]
    compared = acros.compare_senses(senses.model, senses.tokenizer, texts, "river")
    for shares, expected in zip(senses.shares(*texts, " river "), compared, strict=True):
        names = [", ".join(sense.neighbours) for sense in expected]
        assert set(shares) == set(names)
        assert shares[names[0]] >= expected[0].share
        assert sum(shares.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("second", "word", "message"),
    [
        (" \n", "river", "the second sentence is empty"),
        ("river " * 100, "river", "the second sentence has 599 characters"),
        ("The drivers met.", "river", "'river' is not a word of 'The drivers met.'"),
        (PROMPT, "", "the word is empty"),
    ],
    ids=["empty", "too long", "without the word", "no word"],
)
def test_bad_sentences_are_refused(senses, second, word, message):
    with pytest.raises(ValueError, match=message):
        senses.shares(PROMPT, second, word)


@pytest.mark.parametrize(
    ("prompt", "meaning", "message"),
    [("", "money", "is empty"), ("They left and", "money", "is not a word of"), (PROMPT, None, "no meaning is chosen")],
)
def test_a_bad_continuation_is_refused(senses, prompt, meaning, message):
    with pytest.raises(ValueError, match=message):
        next(senses.continuations(prompt, "river", meaning))


def test_an_error_while_generating_reaches_the_reader(chat):
    with pytest.raises(ValueError, match="strength"):
        list(chat.answers(QUESTION, tiny_clamp(), float("nan")))


def test_generation_stops_when_its_reader_leaves(demo, tokenizer):
    inputs = tokenizer([PROMPT], return_tensors="pt")
    stopped = []

    def generate(input_ids, stopping_criteria, streamer, **options):
        (criterion,) = stopping_criteria
        streamer.put(input_ids)
        streamer.put(input_ids[:, 0])
        for _ in range(1_000_000):
            if criterion(input_ids, None).all():
                return stopped.append(True)

    texts = demo.stream(generate, tokenizer, inputs, TOKENS)
    next(texts)
    texts.close()
    assert stopped


def test_a_chat_model_needs_a_template(demo, tokenizer):
    with pytest.raises(ValueError, match="no chat template"):
        demo.Chat(tiny_backbone(), tokenizer, TOKENS)
