from langfir.checking.judges import long_lines, without_code


def test_fenced_code_is_left_out_even_if_it_is_cut_short():
    text = "Eins\n````md\n```\ninner\n```\n````\nzwei `x`\n```python\nprint("
    assert without_code(text).split() == ["Eins", "zwei", "`x`"]


def test_a_line_is_long_by_its_words_or_its_characters():
    long = ["Das sind genau fünf Wörter", "法国的首都是巴黎市区", "フランスの首都はパリです。"]
    short = ["1. - Das sind vier Wörter", "首都是巴黎。", ""]
    assert long_lines("\n".join(long + short)) == long
