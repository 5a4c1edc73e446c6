import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from transformers import LogitsProcessor

import langfir
from langfir.vector.markup import continues_in_code, without_markup
from support.tiny import tiny_backbone, tiny_clamp, tiny_vector, with_lora


def written_as_code(text):
    return "".join(character for end, character in enumerate(text) if continues_in_code(text[:end]))


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("So:\n```py\nx = `1`\n```\nDone.", "``py\nx = `1`\n```\n"),
        ("````\n```\n````\nDone.", "```\n```\n````\n"),
        ("Call `len` on it.", "len`"),
        ("A stray ` tick\nDone.", " tick\n"),
        ('{"name": "Ana, {x}", "tags": ["a", "b"], "n": {"k": 1}} Done, yes.', '"name": "tags": "n":"k":'),
        ('[{"a": "say \\"hi\\", x"}, {"b": 2}]', '"a":"b":'),
        ('The set {a, b} and "quotes", [too].', "a"),
    ],
)
def test_only_code_and_keys_are_marked(text, code):
    assert written_as_code(text) == code


@given(st.dictionaries(st.text("ABC", min_size=1), st.lists(st.text('xyz{}[],:"`\\ ')), max_size=4))
def test_every_key_of_any_object_is_code_and_no_value_is(content):
    code = written_as_code(json.dumps(content, indent=1) + " xyz, xyz")
    assert [letter for letter in code if letter.isalpha()] == list("".join(content))


@pytest.mark.parametrize(
    "markup",
    [
        '<|tool_call|>[{"name": "f", "arguments": {}}]<|/tool_call|>',
        "<|python_tag|>search(the parcel)<|eom_id|>",
        "[TOOL_CALLS]f[ARGS]{}</s>",
        "<|channel|>analysis to=python code<|message|>the code<|call|>",
        "<|end|><|start|>assistant<|channel|>analysis<|message|>Once more.<|end|><|start|>assistant<|channel|>final",
    ],
)
def test_the_prose_around_a_familys_markup_is_kept(markup):
    assert without_markup(f"<|channel|>commentary<|message|>Moment.{markup} Fertig.").split() == ["Moment.", "Fertig."]


class Dictate(LogitsProcessor):
    def __init__(self, tokens):
        self.tokens = iter(tokens)

    def __call__(self, input_ids, scores):
        return torch.full_like(scores, -1e9).index_fill(1, torch.tensor([next(self.tokens)]), 0)


@pytest.mark.parametrize("make_model", [tiny_backbone, lambda: with_lora(tiny_backbone())], ids=["plain", "lora"])
@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"num_beams": 2}], ids=["cached", "uncached", "beams"])
@pytest.mark.parametrize("vector", [tiny_vector(layer=1), tiny_clamp(layer=1, layers=1)], ids=lambda v: v.operator)
def test_steps_in_a_fence_are_unsteered_and_the_prose_around_is_steered(make_model, options, vector, tokenizer):
    """Only the last layer is steered, so a step's logits show whether that step was."""
    model = make_model()
    before, code, after = (tokenizer.encode(text) for text in ("The`", "``\nx = 1\n```\n", "the end"))
    tokens = before + code + after

    def logits(steering):
        output = langfir.generate(
            model,
            steering,
            **tokenizer("An open ``` in the prompt", return_tensors="pt"),
            keep_code=True,
            tokenizer=tokenizer,
            logits_processor=[Dictate(tokens)],
            max_new_tokens=len(tokens),
            output_logits=True,
            return_dict_in_generate=True,
            **options,
        )
        return torch.stack(output.logits)[:, 0]

    is_steered = (logits(vector) - logits(None)).abs().amax(1) > 1e-3
    assert_close(is_steered, torch.tensor([True] * len(before) + [False] * len(code) + [True] * len(after)))
