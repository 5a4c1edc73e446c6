import pytest
import torch

from acros_common.models.generation import end_tokens, generate_rows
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
