import pytest
from transformers import GenerationConfig

import acros
import langfir
from support.tiny import TURNS, sentencepiece_tokenizer, tiny_acros, tiny_backbone, tiny_tokenizer, tiny_vector

PIECES = sentencepiece_tokenizer()
MILL = PIECES.convert_tokens_to_ids("▁mill")
ONLY_MILL = {"sequence_bias": [[[MILL], 100.0]], "max_new_tokens": 1}
PROMPTS = ["the old", "a river stood"]
USER = {"role": "user", "content": "the old"}
SYSTEM = {"role": "system", "content": "a river"}
ASSISTANT = {"role": "assistant", "content": "the"}


def test_a_text_and_a_begun_answer_keep_their_space_and_a_new_answer_has_none():
    prompts = ["the old", [USER, ASSISTANT], [USER]]
    assert langfir.continue_texts(tiny_backbone(), PIECES, prompts, **ONLY_MILL) == [" mill", " mill", "mill"]


@pytest.mark.parametrize(
    ("prompts", "options", "messages", "template_kwargs"),
    [
        (["the old"], {"system": "a river"}, [SYSTEM, USER], {}),
        ([[SYSTEM, USER, ASSISTANT, USER]], {}, [SYSTEM, USER, ASSISTANT, USER], {}),
        ([SYSTEM, USER], {}, [SYSTEM, USER], {}),
        (["the old"], {"chat_template_kwargs": {"enable_thinking": False}}, [USER], {"enable_thinking": False}),
        (["the old"], {"chat": True, "enable_thinking": False}, [USER], {"enable_thinking": False}),
    ],
)
def test_the_model_reads_what_the_template_gives(prompts, options, messages, template_kwargs):
    model = tiny_backbone()
    read = []
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: read.extend(args[0].tolist()))
    langfir.complete(model, PIECES, prompts, max_new_tokens=1, **options)
    assert read == [PIECES.apply_chat_template(messages, add_generation_prompt=True, **template_kwargs)["input_ids"]]


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize("ending", ["eos_token_id", "stop_strings"])
def test_a_row_that_ends_early_has_no_padding(ending, beams):
    model = tiny_backbone(eos_token_id=None)
    options = {"max_new_tokens": 4, "num_beams": beams, "length_penalty": 0.0}
    first, _ = langfir.complete(model, PIECES, PROMPTS, **options)
    assert not first.ended and len(first.tokens) == 4

    last = first.tokens[0]
    options[ending] = last if ending == "eos_token_id" else [" " + PIECES.decode(last)]
    together = langfir.complete(model, PIECES, PROMPTS, **options)
    assert together == langfir.complete(model, PIECES, PROMPTS, batch_size=1, **options)
    assert together[0].ended and together[0].tokens == [last]
    assert len(together[1].tokens) > 1


def test_special_tokens_outside_the_embeddings_pad_nothing_and_are_refused_in_a_prompt():
    model = tiny_backbone()
    tokenizer = tiny_tokenizer(pad_token="<pad>", eos_token="<stop>")
    (first,) = langfir.complete(model, tokenizer, PROMPTS[:1], max_new_tokens=1)
    ended, _ = langfir.complete(model, tokenizer, PROMPTS, max_new_tokens=3, eos_token_id=first.tokens)
    assert ended == first._replace(ended=True)
    with pytest.raises(ValueError, match="only 600 embeddings"):
        langfir.complete(model, tokenizer, ["a <pad>"])


def test_the_options_of_generate_work():
    model = tiny_acros()
    vectors = [tiny_vector(), None]
    expected = langfir.continue_texts(model, PIECES, PROMPTS, vectors, max_new_tokens=2)
    for options in (
        {"max_new_tokens": 2, "return_dict_in_generate": True},
        {"generation_config": GenerationConfig(max_new_tokens=2)},
    ):
        assert langfir.continue_texts(model, PIECES, acros.read_texts(PROMPTS), vectors, **options) == expected

    likeliest_twice = {"do_sample": True, "top_k": 1, "num_return_sequences": 2, "max_new_tokens": 2}
    twice = langfir.continue_texts(model, PIECES, iter(PROMPTS), vectors, **likeliest_twice)
    assert twice[::2] == twice[1::2] == expected
    assert [len(each.tokens) for each in langfir.complete(model, PIECES, PROMPTS, max_length=6)] == [3, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": -1}, "batch_size=-1"),
        ({"max_length": 2}, "max_length=2"),
        ({"prompts": [[{"role": "user"}]]}, "not a message"),
        ({"prompts": [None]}, "not a list of messages"),
        ({"tokenizer": tiny_tokenizer(), "system": "a"}, "no chat template"),
        (
            {"tokenizer": sentencepiece_tokenizer(template="{{ raise_exception('no') }}" + TURNS), "chat": True},
            "refuses",
        ),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        langfir.complete(**{"model": tiny_backbone(), "tokenizer": PIECES, "prompts": PROMPTS, **options})
