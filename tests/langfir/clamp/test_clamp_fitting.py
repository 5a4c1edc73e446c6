"""Three languages along their own axes, content that varies widely along another, and a style along a fifth."""

import torch
from torch.testing import assert_close

from langfir.clamp.solving import FIRM, GENTLE, Grip, LanguageStates, opening_geometry, word_geometry

TARGET, ENGLISH, FRENCH, CONTENT, STYLE, TEMPLATE = 40 * torch.eye(6)
EXACT = Grip(pull=1.0, damping=0.0, overshoot=0.1)
BEYOND = EXACT.overshoot * (TARGET - (ENGLISH + FRENCH) / 2)


def around(mean, seed):
    noise = torch.randn(500, 6, generator=torch.Generator().manual_seed(seed))
    return mean + noise + noise[:, 3:4] * CONTENT / 8


def states(target=TARGET, chats=ENGLISH + STYLE / 4, shift=0):
    english = around(ENGLISH + shift, 1)
    others = [english, around(FRENCH + shift, 2)]
    return LanguageStates(around(target + shift, 0), others, english, around(chats + shift, 3))


def moved(edit, state):
    return (edit.target - state @ edit.reader) @ edit.writer


def test_an_opening_in_either_language_is_moved_just_past_the_target_and_keeps_its_content():
    edit = opening_geometry(states(shift=TEMPLATE), states()).edit(EXACT)
    for language in (ENGLISH, FRENCH):
        assert_close(moved(edit, language + TEMPLATE + CONTENT / 8), TARGET - language + BEYOND, atol=1, rtol=0)


def test_a_later_state_in_the_language_is_left_alone():
    assert moved(word_geometry(states()).edit(GENTLE), TARGET + CONTENT / 8 + STYLE / 4).norm() < 0.1


def test_a_firm_grip_pulls_more_than_a_gentle_one():
    words = word_geometry(states())
    firm, gentle = (moved(words.edit(grip), ENGLISH) @ (TARGET - ENGLISH) for grip in (FIRM, GENTLE))
    assert firm > gentle > 0


def test_a_style_that_the_users_sentences_happen_to_have_is_not_read_as_language():
    with_chats = word_geometry(states(TARGET + STYLE / 4, chats=ENGLISH + STYLE)).edit(EXACT)
    without_chats = word_geometry(states(TARGET + STYLE / 4, chats=ENGLISH)).edit(EXACT)
    assert (STYLE @ with_chats.reader).norm() < (STYLE @ without_chats.reader).norm() / 2
