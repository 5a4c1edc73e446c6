import pytest

from acros.senses.words import find_word, tokenize_span
from acros_common.models.tokenizing import decode_continuation, encode_texts
from support.tiny import TURNS, sentencepiece_tokenizer


@pytest.mark.parametrize("adds_bos", [True, False])
@pytest.mark.parametrize("template", [TURNS, "{{ bos_token }}" + TURNS], ids=["no-bos", "bos"])
def test_a_rendered_chat_has_the_templates_tokens_and_plain_text_the_tokenizers(adds_bos, template):
    tokenizer = sentencepiece_tokenizer(adds_bos, template)
    chat = [{"role": "user", "content": "the old mill"}]
    rendered = tokenizer.apply_chat_template(chat, tokenize=False)
    expected = tokenizer.apply_chat_template(chat)["input_ids"]
    assert encode_texts(tokenizer, [rendered, "a river"]) == [expected, tokenizer.encode("a river")]
    assert tokenize_span(tokenizer, rendered, find_word(rendered, "mill")).ids == expected


def test_a_continuation_keeps_its_first_space():
    tokenizer = sentencepiece_tokenizer()
    ids = tokenizer.encode("the old mill stood")
    assert decode_continuation(tokenizer, ids[:3], ids[3:]) == " mill stood"
