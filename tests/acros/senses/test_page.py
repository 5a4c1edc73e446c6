import acros
from acros.senses.page import senses_page
from support.tiny import tiny_acros


def test_the_page_shows_contexts_side_by_side_as_text(tokenizer):
    texts = ["The xylophone by the other xylophone <b>fell</b>", "A xylophone"]
    page = senses_page(acros.compare_senses(tiny_acros(), tokenizer, texts, "xylophone"))
    assert page.count("<mark>xylophone</mark>") == 2
    assert page.count('<td class="context">') == 8
    assert "&lt;b&gt;fell" in page
    assert "<b>" not in page
