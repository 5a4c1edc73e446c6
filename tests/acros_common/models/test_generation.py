import pytest
import torch
from transformers import GenerationConfig

from acros_common.models.generation import end_tokens, generate_rows, greedy_options
from support.tiny import tiny_backbone


def test_a_batch_is_continued_greedily_like_each_sequence_alone(tokenizer):
    model = tiny_backbone()
    model.generation_config.do_sample = True
    sequences = [[5, 6, 7, 8], [9, 10]]
    rows = generate_rows(model, tokenizer, sequences, max_new_tokens=3)
    for sequence, found in zip(sequences, rows, strict=True):
        alone = model.generate(torch.tensor([sequence]), max_new_tokens=3, do_sample=False)
        assert found.tokens == alone[0, len(sequence) :].tolist()


@pytest.mark.parametrize(("configured", "expected"), [(None, set()), (7, {7}), ([7, 8], {7, 8})])
def test_a_text_ends_at_the_tokenizers_end_or_the_generation_configs(tokenizer, configured, expected):
    model = tiny_backbone()
    model.generation_config.eos_token_id = configured
    assert end_tokens(model, tokenizer) == {tokenizer.eos_token_id, *expected}


PROMPT = [5, 6, 7, 8]


def likeliest_tokens(model, count):
    ids = list(PROMPT)
    for _ in range(count):
        ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(PROMPT) :]


@pytest.mark.parametrize(
    "configured",
    [
        lambda likeliest: {"repetition_penalty": 0.01},
        lambda likeliest: {"encoder_repetition_penalty": 100.0},
        lambda likeliest: {"no_repeat_ngram_size": 1, "encoder_no_repeat_ngram_size": 1},
        lambda likeliest: {"num_beams": 4, "num_return_sequences": 2, "length_penalty": 2.0, "early_stopping": True},
        lambda likeliest: {"num_beams": 4, "num_beam_groups": 2, "diversity_penalty": 1.0},
        lambda likeliest: {"do_sample": True, "temperature": 5.0, "top_k": 9, "top_p": 0.9, "min_p": 0.1},
        lambda likeliest: {"penalty_alpha": 0.6, "top_k": 4},
        lambda likeliest: {"min_new_tokens": 9, "min_length": 20},
        lambda likeliest: {"forced_eos_token_id": 3, "exponential_decay_length_penalty": (1, 5.0)},
        lambda likeliest: {"suppress_tokens": likeliest, "begin_suppress_tokens": likeliest},
        lambda likeliest: {"bad_words_ids": [likeliest[:1]], "sequence_bias": [[[9], 100.0]]},
        lambda likeliest: {"guidance_scale": 3.0, "max_time": 0.0, "stop_strings": list("aeiou")},
    ],
    ids=lambda configured: "+".join(configured([0])),
)
def test_greedy_decoding_takes_the_likeliest_tokens_whatever_the_model_is_configured_for(tokenizer, configured):
    model = tiny_backbone()
    likeliest = likeliest_tokens(model, 6)
    model.generation_config.eos_token_id = likeliest[-1]
    expected = likeliest[: likeliest.index(likeliest[-1]) + 1]
    vars(model.generation_config).update(configured(likeliest))

    for options in ({"max_new_tokens": 6}, {"generation_config": GenerationConfig(max_new_tokens=6)}):
        assert [row.tokens for row in generate_rows(model, tokenizer, [PROMPT], **options)] == [expected]
    output = model.generate(torch.tensor([PROMPT]), **greedy_options(model), max_new_tokens=6)
    assert output.tolist() == [PROMPT + expected]


def test_the_callers_options_hold_and_sampling_follows_the_models_config(tokenizer):
    model = tiny_backbone()
    model.generation_config.sequence_bias = [[[9], 100.0]]

    def tokens(**options):
        return generate_rows(model, tokenizer, [PROMPT], max_new_tokens=2, **options)[0].tokens

    assert tokens(do_sample=True) == [9, 9]
    assert tokens(sequence_bias=[[[11], 100.0]]) == [11, 11]
    assert tokens(generation_config=GenerationConfig(sequence_bias=[[[11], 100.0]])) == [11, 11]
