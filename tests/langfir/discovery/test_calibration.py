import statistics

import pytest

import langfir
from langfir.discovery import calibration
from langfir.discovery.answers import Answerer
from langfir.discovery.calibration import Spelling
from support.tiny import TURNS, sentences, tiny_acros, tiny_backbone, tiny_tokenizer, tiny_vector


def test_calibration_prefers_fluent_text_to_english_silence_and_loops(tokenizer, monkeypatch):
    german = sentences("de", 101)
    writes = {1: sentences("en")[0], 2: "", 3: german[100], 4: "und die der sich " * 5}
    monkeypatch.setattr(calibration, "continue_texts", lambda m, t, p, rows, **k: [writes[row.scale] for row in rows])
    candidates = [tiny_vector(scale=scale) for scale in writes]
    best, table = calibration.choose(None, tokenizer, candidates, german[:80], german[80:100], False, False)
    assert best.scale == 3 and {row["score"] for row in table if row["scale"] != 3} == {0}


@pytest.mark.parametrize("language", ["es", "fr", "de", "id"])
def test_spelling_tells_a_language_from_english(language):
    own, english = sentences(language, 100), sentences("en", 100)
    spelling = Spelling(own[:80], english[:80])
    assert statistics.fmean(map(spelling, own[80:])) > 0 > max(map(spelling, english[80:]))


@pytest.mark.parametrize(("unsteered_ends", "expected"), [(True, 0.5), (False, 1)])
def test_an_answer_that_runs_on_loses_only_where_the_unsteered_one_ends(unsteered_ends, expected, monkeypatch):
    german = sentences("de", 100)

    def answers(self, questions, vectors, *_):
        ends = [unsteered_ends if vector is None else vector.scale == 2 for vector in vectors]
        return [[langfir.Completion(german[0], [], ended)] * len(questions) for ended in ends]

    monkeypatch.setattr(Answerer, "answers", answers)
    candidates = [tiny_vector(scale=1), tiny_vector(scale=2)]
    tokenizer = tiny_tokenizer(chat_template=TURNS)
    _, (running_on, ending, *_) = calibration.choose(
        tiny_backbone(), tokenizer, candidates, german[:80], german[80:], False, False
    )
    assert running_on["score"] == pytest.approx(expected * ending["score"], abs=1e-3)
    assert ending["score"] > 0


@pytest.mark.parametrize("family", ["llama", "gemma3", "acros"])
def test_sharing_the_prompts_changes_no_answer(family):
    model = tiny_acros() if family == "acros" else tiny_backbone(family)
    answerer = Answerer(model, tiny_tokenizer(chat_template=TURNS))
    asked = (["Why?", "What is a bank?"], [None, tiny_vector()], 4, None)
    shared = answerer.answers(*asked)
    answerer.shares_prompts = False
    assert shared == answerer.answers(*asked)


@pytest.mark.usefixtures("any_vector_will_do")
def test_a_chat_model_is_calibrated_through_its_template_with_no_more_tokens():
    def tokens_and_settings(tokenizer):
        model = tiny_backbone()
        read = []
        model.get_input_embeddings().register_forward_pre_hook(lambda _, args: read.append(args[0].numel()))
        vector = langfir.discover(model, tokenizer, sentences("de", 10), "de", layer=0, progress=False)
        return sum(read), vector.settings

    plain_tokens, plain = tokens_and_settings(tiny_tokenizer())
    chat_tokens, chat = tokens_and_settings(tiny_tokenizer(chat_template=TURNS))
    assert chat_tokens <= plain_tokens
    assert chat["calibrated_on"] == "chat" and "calibrated_on" not in plain
