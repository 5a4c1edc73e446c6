import pytest

import langfir
from langfir.benchmark import decoding
from langfir.metrics import first_line
from support.tiny import sentences, tiny_acros, tiny_backbone, tiny_clamp, tiny_vector


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3", "acros"])
def test_shared_prompts_and_dropped_rows_change_no_output(family, tokenizer, monkeypatch):
    monkeypatch.setattr(decoding, "FEWEST_PROMPTS", 2)
    model = tiny_acros() if family == "acros" else tiny_backbone(family)
    model.generation_config.eos_token_id = list(range(0, 600, 15))  # So that rows end at different times.
    prompts = [sentence[: 40 - 7 * n] for n, sentence in enumerate(sentences("en", 5))]
    vectors = [tiny_vector(), None, tiny_vector(seed=1, layer=1, operator="overwrite"), tiny_clamp(seed=2)]

    def alone(prompt, vector):
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        new = langfir.generate(model, vector, ids, max_new_tokens=14, do_sample=False)[0, ids.shape[1] :].tolist()
        if new[-1] in model.generation_config.eos_token_id:
            new.pop()
        return first_line(tokenizer.decode(new, skip_special_tokens=True))

    expected = [[alone(prompt, vector) for prompt in prompts] for vector in vectors]
    assert list(decoding.translate(model, tokenizer, prompts, vectors, 14, batch_size=6)) == expected
