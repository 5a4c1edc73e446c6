import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langcodes.data_dicts import LANGUAGE_REPLACEMENTS, LIKELY_SUBTAGS, MACROLANGUAGES

from acros_common.languages import language_code

SPELLINGS = {
    "de": "de deu ger deu_Latn de-DE de_Latn_DE __label__deu_Latn __label__de",
    "zh": "zho chi zho_Hans cmn cmn_Hans zh-CN",
    "zh-hant": "zho_Hant cmn_Hant zh-TW zh-Hant-TW",
    "zh-hant-hk": "zh-HK zh-Hant-HK",
    "zh-hans-tw": "zh-Hans-TW",
    "sw": "swh swa swh_Latn",
    "ar": "arb ara arb_Arab",
    "ar-eg": "ar-EG",
    "ar-latn": "arb_Latn",
    "fa": "pes fas pes_Arab",
    "fa-af": "prs_Arab",
    "et": "ekk est",
    "ms": "zsm may",
    "id": "ind in id-ID",
    "lv": "lvs",
    "no": "nob nb nor nb-NO",
    "nn": "nno_Latn",
    "tl": "tgl_Latn fil",
    "ko": "kor_Hang ko-KR",
    "ja": "jpn_Jpan",
    "ps": "pbt_Arab",
    "qu": "quy_Latn",
    "sh": "hbs",
    "sr": "srp_Cyrl",
    "sr-latn": "srp_Latn sr-Latn-RS",
    "sq": "als als_Latn __label__als_Latn",
    "gsw": "__label__als",
    "pt": "por_Latn pt-PT",
    "pt-br": "pt_BR",
    "en": "en-US",
    "en-gb": "eng_GB",
    "es-419": "spa-419",
    "ca-valencia": "ca-ES-valencia",
    **{code: f"{code}_Arab" for code in ("arz", "acm", "azb", "ckb", "pnb")},
    **{code: f"{code}_Latn" for code in ("ceb", "bcl", "eml", "min")},
}
SUBTAGS = ["Latn", "Hans", "Hant", "Hang", "Arab", "Cyrl", "TW", "CN", "KR", "PK", "ME", "BR", "419", "1996", "x", ".."]
TAGS = st.builds(
    lambda first, rest: "_".join([first, *rest]),
    st.sampled_from(["zh", "cmn", "ko", "pa", "cnr", "pt", "prs", "und"]) | st.from_regex("[a-z]{2,3}", fullmatch=True),
    st.lists(st.sampled_from(SUBTAGS), max_size=3),
)


def assert_safe_and_stable(code):
    assert re.fullmatch(r"[a-z]{2,3}(-[a-z0-9]{2,8})*", code)
    assert language_code(code) == code


@pytest.mark.parametrize("code", SPELLINGS)
def test_spellings(code):
    for name in [code, *SPELLINGS[code].split()]:
        assert {language_code(form) for form in (name, name.upper(), name.lower(), f" {name}\n")} == {code}, name


@pytest.mark.parametrize("name", ["", "../x", "German", "d", "de-", "de/at", "de\nfr", "en-x-a", "\u212ao", None])
def test_anything_else_is_refused_in_one_line(name):
    with pytest.raises(ValueError, match="deu_Latn") as error:
        language_code(name)
    assert repr(name) in str(error.value)
    assert "\n" not in str(error.value)


def test_flores_languages_stay_distinct():
    from transformers.models.nllb.tokenization_nllb import FAIRSEQ_LANGUAGE_CODES as names

    assert len({language_code(name) for name in names}) == len(names)


def test_every_known_language_is_stable():
    for name in {*LIKELY_SUBTAGS, *LIKELY_SUBTAGS.values(), *MACROLANGUAGES}:
        assert_safe_and_stable(language_code(name))
    for name in LANGUAGE_REPLACEMENTS:
        if len(name) <= 3:
            assert_safe_and_stable(language_code(name))


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.text() | TAGS)
def test_any_input_is_refused_or_gives_a_safe_stable_code(name):
    try:
        code = language_code(name)
    except ValueError as error:
        assert len(str(error).splitlines()) == 1
    else:
        assert_safe_and_stable(code)
