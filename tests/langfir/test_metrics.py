import evaluate
import pytest
import sacrebleu

from acros_common.language_id import LanguageIdentifier
from langfir.metrics import EVALUATE_MODULE, Score, score
from support.tiny import sentences

GERMAN = sentences("de", 8)
ENGLISH = sentences("en", 8)


@pytest.fixture
def identifier(language_id):
    return LanguageIdentifier(language_id)


def test_bleu_is_sacrebleus_on_the_successes_alone(identifier):
    outputs = [" ".join(sentence.split()[1:]) for sentence in GERMAN[:4]] + [*ENGLISH[4:6], "", " \n"]
    result = score(outputs, GERMAN, "deu", identifier)
    bleu = sacrebleu.corpus_bleu(outputs[:4], [GERMAN[:4]]).score
    assert list(result.successes) == [True] * 4 + [False] * 4
    assert [result[name] for name in ("acc", "bleu", "acc_x_bleu")] == pytest.approx([0.5, bleu, bleu / 2])
    figures = result.figures()
    assert 0 < figures["acc_low"] < 0.5 < figures["acc_high"] < 1


def test_identical_chinese_scores_100(identifier):
    chinese = ["今天山里的天气很冷，雪也很深。", "我们明天去图书馆看书。"]
    assert score(chinese, chinese, "zho_Hans", identifier)["acc_x_bleu"] == pytest.approx(100)


def test_only_the_first_line_counts_and_nothing_is_never_english(identifier):
    assert score([f"\n{GERMAN[0]}\nEnglish: {ENGLISH[1]}"], GERMAN[:1], "de", identifier)["bleu"] == pytest.approx(100)
    assert not any(score(["", "\n"], ENGLISH[:2], "en", identifier).figures().values())


def test_a_loop_shows_as_repetition_and_languages_count_the_same(identifier):
    loop = score(["und das " * 6], GERMAN[:1], "de", identifier)
    clean = score(GERMAN, GERMAN, "de", identifier)
    assert loop["repetition"] == pytest.approx(0.8)
    assert Score.mean([loop, clean])["repetition"] == pytest.approx(0.4)


def test_the_evaluate_module_gives_the_same_figures(identifier, language_id):
    outputs = GERMAN[:5] + ENGLISH[5:]
    options = {"language": "de", "language_id": language_id}
    figures = evaluate.load(EVALUATE_MODULE).compute(predictions=outputs, references=GERMAN, **options)
    assert figures == score(outputs, GERMAN, "de", identifier).figures()
