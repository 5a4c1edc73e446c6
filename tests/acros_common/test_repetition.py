from acros_common.repetition import repetition


def test_repetition():
    assert [repetition(text) for text in ("", "abcd", "ababab")] == [0, 0, 0.5]
