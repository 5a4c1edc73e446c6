"""The README's examples, run as pasted, print what it shows."""

import pytest

from acros_common.language_id import default_identifier
from support.readme import EXAMPLES, printed_by

pytestmark = pytest.mark.real


def test_the_guard_turns_the_english_answer_that_the_readme_shows_into_german():
    """Its words may differ where the guard is made in bfloat16."""
    snippet, shown = EXAMPLES[0]
    plain, guarded = printed_by(snippet)
    assert plain == shown.splitlines()[0]
    assert default_identifier().is_in(plain, "en") and default_identifier().is_in(guarded, "de") and "503" in guarded


def test_the_meanings_are_those_that_the_readme_shows():
    snippet, shown = EXAMPLES[1]
    assert printed_by(snippet) == shown.splitlines()
