"""A tiny model that writes what a test says, and something else wherever it is steered.

It follows its script by the tokens so far, and knows of steering by its own hidden states. So the guard's rounds,
caches and hooks all run for real.
"""

import torch

from langfir.activations.layers import find_blocks
from support.tiny import tiny_tokenizer

TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def chat_tokenizer():
    tokenizer = tiny_tokenizer(chat_template=TEMPLATE, pad_token="<end>", padding_side="left")
    tokenizer.add_tokens(["<think>", "</think>", "<|assistant|>"])
    return tokenizer


class Script:
    """A logits processor. `answers` maps some text of each prompt to its plain answer, and then to steered ones.

    Of those that go on from the answer so far, it follows the first, or while it is steered, the second. An answer
    starts after "<|assistant|>", or with another template than `TEMPLATE`, after `prompt_length` tokens.
    """

    def __init__(self, model, tokenizer, answers, prompt_length=None):
        self.tokenizer = tokenizer
        self.prompt_length = prompt_length
        self.end = tokenizer.eos_token_id
        self.answers = {
            key: [[*tokenizer.encode(text, add_special_tokens=False), self.end] for text in texts]
            for key, texts in answers.items()
        }
        self.steered_after = []  # the answer so far, at each step that was steered
        block = find_blocks(model)[-1]
        forward = block.forward

        def plain_forward(*args, **kwargs):  # It lies under any hook of ours.
            self._plain = forward(*args, **kwargs)
            return self._plain

        def compare(block, args, output):
            self._is_steered = (output != self._plain)[:, -1].any(-1).tolist()

        block.forward = plain_forward
        block.register_forward_hook(compare)

    def __call__(self, input_ids, scores):
        forced = torch.full_like(scores, -1e9)
        assistant = self.tokenizer.convert_tokens_to_ids("<|assistant|>")
        for row, ids in enumerate(input_ids.tolist()):
            start = self.prompt_length or len(ids) - ids[::-1].index(assistant)
            prompt, written = self.tokenizer.decode(ids[:start]), ids[start:]
            scripts = next(scripts for key, scripts in self.answers.items() if key in prompt)
            fitting = [script[len(written)] for script in scripts if script[: len(written)] == written != script]
            if self._is_steered[row]:
                self.steered_after.append(self.tokenizer.decode(written))
            choices = list(dict.fromkeys(fitting)) or [self.end]
            forced[row, choices[min(self._is_steered[row], len(choices) - 1)]] = 0
            forced[row, choices[-1]] = forced[row, choices[-1]].clamp(min=-50)  # If the first is banned.
        return forced
