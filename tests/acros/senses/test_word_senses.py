import acros
from acros.senses import Sense, SenseComparison, WordSenses
from acros.senses.word_senses import senses_page
from support.tiny import tiny_acros


def test_the_page_shows_contexts_side_by_side_as_text(tokenizer):
    texts = ["The xylophone by the other xylophone <b>fell</b>", "A xylophone"]
    page = senses_page(acros.compare_senses(tiny_acros(), tokenizer, texts, "xylophone"))
    assert page.count("<mark>xylophone</mark>") == 2
    assert page.count('<td class="context">') == 8
    assert "&lt;b&gt;fell" in page
    assert "<b>" not in page


def word_senses(*shares):
    senses = [Sense(index, share, 0.1, (f"near{index}",), share) for index, share in enumerate(shares)]
    return WordSenses("A <bank>", (3, 7), tuple(senses))


def test_what_differs_most_comes_first_in_a_notebook_a_page_and_a_table():
    comparison = SenseComparison([word_senses(0.6, 0.1, 0.3), word_senses(0.55, 0.4, 0.05)])
    for shown in (comparison._repr_html_(), senses_page(comparison), str(comparison)):
        assert shown.index("near1") < shown.index("near2") < shown.index("near0")
        assert "55%" in shown


def test_one_context_shows_its_largest_shares_and_folds_the_rest():
    shown = word_senses(*(number / 45 for number in range(10)))._repr_html_()
    assert shown.index("near9") < shown.index("near2") < shown.index("2 more senses") < shown.index("near1")
    assert "&lt;<mark>bank</mark>&gt;" in shown


def test_many_texts_are_listed_under_their_top_senses_in_lines_that_can_be_read():
    rarer = WordSenses("The <bank>", (5, 9), word_senses(0.1, 0.9).senses[::-1])
    comparison = SenseComparison([rarer] * 50 + [word_senses(0.6, 0.4)] * 100)
    lines = str(comparison).splitlines()
    assert lines[:2] == ["sense 0 leads in 100: near0", "  60%  A <bank>"]
    assert lines[102:104] == ["sense 1 leads in 50: near1", "  90%  The <bank>"] and max(map(len, lines)) < 40
    assert senses_page(comparison).count("&lt;<mark>bank</mark>&gt;") == 150
