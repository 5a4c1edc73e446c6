"""An export fails where its whole answers are clearly worse than the guard's."""

import pytest

import langfir
from langfir.checking import judge
from langfir.serving import Fidelity

GERMAN, ENGLISH = "Das Paket ist auf dem Weg zu Ihnen.", "The parcel is on its way to you."
CALL = '<tool_call>\n{"name": "get_status", "arguments": {}}\n</tool_call>'
CODE, BROKEN = "```python\ndef f():\n    return 1\n```", "```python\ndefiniere f():\n    gib 1\n```"
UNSTEERED = [ENGLISH] * 12 + [CALL] * 4 + [CODE] * 4
GUARDED = [GERMAN] * 12 + UNSTEERED[12:]


def fidelity_of(texts, kl=0.01):
    ways = {"unsteered": UNSTEERED, "guard": GUARDED, "adapter": texts}
    answers = {way: [langfir.Completion(text, [1], True) for text in texts] for way, texts in ways.items()}
    return Fidelity(20, 320, kl, 1.0, 0.97, 0.5, judge(["Wo ist mein Paket?"] * 20, answers, answers["unsteered"]))


@pytest.mark.parametrize(
    ("texts", "shortfall"),
    [
        (UNSTEERED, "in the language, 8 of 20 against the guard's 20 of 20"),
        ([GERMAN] * 16 + [CODE] * 4, "tool calls kept, 0 of 4 against the guard's 4 of 4"),
        ([CALL] * 3 + GUARDED[3:], "tool calls kept, 4 of 7 against the guard's 4 of 4"),
        (GUARDED[:16] + [BROKEN] * 4, "code kept, 0 of 4 against the guard's 4 of 4"),
    ],
)
def test_whole_answers_decide_however_well_the_tokens_agree(texts, shortfall):
    fidelity = fidelity_of(texts)
    assert fidelity.explained > 0.9 and fidelity.is_poor and fidelity.shortfalls == [shortfall]


def test_a_few_misses_pass_and_are_shown():
    fidelity = fidelity_of([ENGLISH] * 2 + GUARDED[2:])
    assert not fidelity.is_poor
    assert fidelity.counts["in the language"] == {"unsteered": (8, 20), "guard": (20, 20), "adapter": (18, 20)}
    assert "8 of 20    20 of 20  18 of 20" in str(fidelity)


def test_an_adapter_that_gives_nan_fails():
    assert fidelity_of(GUARDED, kl=float("nan")).shortfalls == ["its output is not finite"]
