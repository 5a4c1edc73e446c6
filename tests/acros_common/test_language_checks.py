import pytest

from acros_common.language_checks import check_code, check_language
from langfir.clamp.contrast import EMBEDDED_LANGUAGES, embedded_sentences

CZECH = [
    "Včera večer jsme šli s přáteli do divadla.",
    "Příští týden přijede babička na návštěvu.",
    "Řeka teče přes celé město až k přehradě.",
    "Děti si hrály na hřišti před školou.",
]


@pytest.mark.parametrize(
    ("code", "likely"), [("cz", "cs"), ("JP", "ja"), ("cn", "zh"), ("dk", "da"), ("gr", "el"), ("ua", "uk")]
)
def test_a_country_code_is_refused_with_that_of_its_language(code, likely):
    with pytest.raises(ValueError, match=f"use {likely}$"):
        check_code(code)


@pytest.mark.parametrize("code", ["cs", "zho_Hant", "pt-BR", "gsw", "qaa", "sh", "es-419"])
def test_real_and_private_codes_pass(code):
    check_code(code)


def test_sentences_in_another_language_are_refused():
    with pytest.raises(ValueError, match="look like Czech.*use the code cs"):
        check_language(CZECH, "de")
    with pytest.raises(ValueError, match="Kanuri.*use the code ko"):
        check_language(embedded_sentences("ko"), "kr")


@pytest.mark.parametrize(
    ("written", "claimed"), [*((code, code) for code in EMBEDDED_LANGUAGES), ("id", "ms"), ("de", "gsw"), ("ar", "ary")]
)
def test_a_language_passes_also_where_the_identifier_lacks_or_confuses_it(written, claimed):
    check_language(embedded_sentences(written), claimed)
