"""Three languages along their own axes, content that varies widely along another, and a style along a fifth."""

import torch
from torch.testing import assert_close

from langfir.methods.clamp_fitting import FIRST_TOKEN, LayerStates, fit_layer

TARGET, ENGLISH, FRENCH, CONTENT, STYLE, TEMPLATE = 40 * torch.eye(6)
BEYOND = FIRST_TOKEN.overshoot * (TARGET - (ENGLISH + FRENCH) / 2)


def states(mean, seed):
    noise = torch.randn(500, 6, generator=torch.Generator().manual_seed(seed))
    tokens = mean + noise + noise[:, 3:4] * CONTENT / 8
    return LayerStates(tokens, openings=tokens + TEMPLATE)


def fitted(target=TARGET, chats=ENGLISH + STYLE / 4):
    english = states(ENGLISH, 1)
    return fit_layer(states(target, 0), [english, states(FRENCH, 2)], english, states(chats, 3))


def moved(edit, state):
    return (edit.target - state @ edit.reader) @ edit.writer


def test_an_opening_in_either_language_is_moved_just_past_the_target_and_keeps_its_content():
    first, _, _ = fitted()
    for language in (ENGLISH, FRENCH):
        assert_close(moved(first, language + TEMPLATE + CONTENT / 8), TARGET - language + BEYOND, atol=1, rtol=0)


def test_a_later_state_in_the_language_is_left_alone():
    *_, later = fitted()
    assert moved(later, TARGET + CONTENT / 8 + STYLE / 4).norm() < 0.1


def test_later_tokens_are_pulled_less_than_the_second():
    _, second, later = fitted()
    pulls = [moved(edit, ENGLISH) @ (TARGET - ENGLISH) for edit in (second, later)]
    assert pulls[0] > pulls[1] > 0


def test_a_style_that_the_users_sentences_happen_to_have_is_not_read_as_language():
    with_chats, *_ = fitted(TARGET + STYLE / 4, chats=ENGLISH + STYLE)
    without_chats, *_ = fitted(TARGET + STYLE / 4, chats=ENGLISH)
    assert (STYLE @ with_chats.reader).norm() < (STYLE @ without_chats.reader).norm() / 2
