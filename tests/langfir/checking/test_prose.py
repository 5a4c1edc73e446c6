import pytest

from langfir.checking import load_identifier
from langfir.checking.prose import is_in_language, long_lines

PROMPT = "The Denver Broncos beat the Carolina Panthers at Super Bowl 50.\n\nWer hat gewonnen?"


@pytest.mark.parametrize(
    ("prose", "language", "expected"),
    [
        ("Die Denver Broncos gewannen den Super Bowl 50.", "de", True),
        ("Denver Broncos 赢得了 Super Bowl 50。", "zh", True),
        ("本赛季哪个球员拦截次数最多？", "zh", True),
        ("今シーズン最多記録の選手です。", "zh", False),
        ("The Denver Broncos won the game.", "de", False),
        ("The Denver Broncos.", "de", False),
        ("Yes.", "de", False),
        ("他们赢了。", "de", False),
        ("Denver Broncos", "de", None),
        ("24", "de", None),
        ("help@lumora.example", "de", None),
        ("", "de", None),
    ],
)
def test_only_an_answers_own_words_have_a_language(prose, language, expected):
    assert is_in_language(prose, PROMPT, language, load_identifier()) is expected


def test_a_line_is_long_by_its_words_or_its_characters():
    long = ["Das sind genau fünf Wörter", "法国的首都是巴黎市区", "フランスの首都はパリです。"]
    short = ["1. - Das sind vier Wörter", "首都是巴黎。", ""]
    assert long_lines("\n".join(long + short)) == long
