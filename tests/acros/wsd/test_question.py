from acros.wsd.question import WsdQuestion


def test_a_repeated_word_is_asked_about_in_its_own_part_of_the_text():
    text = "We sat on the bank, then robbed the bank in town."
    assert WsdQuestion(text, (14, 18), []).context() == "We sat on the bank, then robbed the"
    assert WsdQuestion(text, (36, 40), []).context() == ", then robbed the bank in town."
