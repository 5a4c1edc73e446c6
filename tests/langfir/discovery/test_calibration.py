import statistics

import pytest

from langfir.discovery import calibration
from langfir.discovery.spelling import Spelling
from support.tiny import sentences, tiny_vector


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
