"""The guard leaves a right answer as it is, and writes a wrong part again, however the model generates."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from peft import PromptTuningConfig, get_peft_model
from torch.testing import assert_close
from transformers import DynamicCache

import langfir
from langfir.guard.answer import ATTEMPTS, MOST_FAILURES
from support.scripted import Script, chat_tokenizer
from support.tiny import tiny_backbone, tiny_clamp, tiny_vector

TOKENIZER = chat_tokenizer()
GERMAN = tiny_clamp()
ANSWERS = {
    "right": ["Das Paket ist seit gestern auf dem Weg zu Ihnen."],
    "opening": ["The parcel is on its way to you.", "Das Paket ist auf dem Weg zu Ihnen."],
    "name": ["Wojciech Kowalski was a famous player there.", "Wojciech Kowalski spielte dort sehr lange."],
    "slip": [
        "Das Paket ist auf dem Weg. It will arrive on Monday.",
        "Das Paket ist auf dem Weg. Es kommt am Montag an.",
    ],
    "stray": ["Das Paket ist auf dem Weg und 包裹 kommt bald.", "Das Paket ist auf dem Weg und es kommt bald."],
    "call": ['<tool_call>\n{"name": "get_status", "arguments": {"why": "the user is asking for it"}}\n</tool_call>'],
    "code": [
        "```python\n# This is the sum of all the numbers.\n```\nThe code adds them up.",
        "```python\n# This is the sum of all the numbers.\n```\nDer Code addiert sie alle.",
    ],
    "thought": [
        "<think>\nOkay, the user wants to know this.\n</think>\nThe parcel is late.",
        "<think>\nOkay, the user wants to know this.\n</think>\nDas Paket kommt später.",
    ],
}
KINDS = {
    "opening": "opening",
    "name": "opening",
    "slip": "slip",
    "stray": "stray word",
    "code": "opening",
    "thought": "opening",
}


def scripted(family="llama", answers=ANSWERS):
    model = tiny_backbone(family, vocab_size=len(TOKENIZER))
    return model, Script(model, TOKENIZER, {f"[{key}]": texts for key, texts in answers.items()})


def chat(key, question="Wo ist mein Paket?"):
    return [{"role": "system", "content": f"[{key}] Ask Wojciech Kowalski."}, {"role": "user", "content": question}]


def encoded(*keys):
    return TOKENIZER.apply_chat_template(
        list(map(chat, keys)), add_generation_prompt=True, padding=True, return_tensors="pt"
    )


@pytest.mark.parametrize("key", ANSWERS)
def test_only_what_is_wrong_is_written_again(key):
    model, script = scripted()
    (answer,) = langfir.complete(model, TOKENIZER, [chat(key)], GERMAN, logits_processor=[script])
    assert (answer.text, answer.language, answer.ended) == (ANSWERS[key][-1], "de", True)
    assert [correction.kind for correction in answer.corrections] == ([KINDS[key]] if key in KINDS else [])
    assert len(script.steered_after) <= (4 if key in KINDS else 0)
    for correction in answer.corrections:
        assert ANSWERS[key][0].startswith(TOKENIZER.decode(answer.tokens[: correction.position]) + correction.discarded)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"use_cache": False}),
        ("llama", {"cache_implementation": "static"}),
        ("llama", {"prefill_chunk_size": 8}),
        ("llama", {"do_sample": True, "top_k": 1, "num_return_sequences": 2}),
        ("llama", {"num_beams": 2}),
        ("gemma3", {}),  # Its sliding window cannot be cut back.
    ],
    ids=str,
)
def test_a_mixed_batch_gets_what_each_chat_would(family, options):
    model, script = scripted(family)
    keys = ["right", "opening", "slip", "stray", "name", "opening"]
    vectors = [GERMAN] * 5 + [None]
    answers = langfir.complete(
        model, TOKENIZER, list(map(chat, keys)), vectors, logits_processor=[script], max_new_tokens=60, **options
    )
    expected = [ANSWERS[key][-1 if vector else 0] for key, vector in zip(keys, vectors, strict=True)]
    assert [answer.text for answer in answers[:: options.get("num_return_sequences", 1)]] == expected


def test_the_cache_that_is_cut_back_gives_the_logits_of_the_final_text():
    """Only the last layer is steered, which leaves nothing in the cache."""
    model, script = scripted()
    keys = ["right", "slip", "opening", "stray"]
    inputs = encoded(*keys)
    options = {
        "logits_processor": [script],
        "max_new_tokens": 60,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    lengths = []
    model.model.embed_tokens.register_forward_hook(lambda _, args, output: lengths.append(args[0].shape[1]))
    output = langfir.generate(model, tiny_clamp(layer=1, layers=1), **inputs, **options, tokenizer=TOKENIZER)
    assert set(lengths[1:]) == {1}  # The prompt is read once.

    for row, key in enumerate(keys):
        prompt = inputs.input_ids[row][inputs.attention_mask[row].bool()].tolist()
        answer = TOKENIZER.encode(ANSWERS[key][-1])
        plain = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 :]
        given = torch.stack(output.logits)[: len(plain), row]
        assert (~torch.isclose(given, plain, atol=1e-3).all(-1)).sum() <= (4 if key in KINDS else 0)
        assert_close(given[-1], plain[-1], atol=1e-3, rtol=1e-3)


def test_a_sampled_answer_that_is_right_is_the_plain_models_beside_one_that_is_not():
    model, script = scripted()

    def free_first_row(input_ids, scores):
        digits = TOKENIZER.convert_tokens_to_ids(list("0123456789"))
        forced = script(input_ids, scores)
        forced[0] = torch.full_like(scores[0], -1e9).index_fill(0, torch.tensor(digits), 0)
        return forced

    def sample(vector):
        torch.manual_seed(0)
        options = {"do_sample": True, "max_new_tokens": 30, "logits_processor": [free_first_row]}
        return langfir.complete(model, TOKENIZER, [chat("right"), chat("opening")], vector, **options)

    plain, guarded = sample(None), sample(GERMAN)
    assert guarded[0].tokens == plain[0].tokens and guarded[1].text == ANSWERS["opening"][1] != plain[1].text


class Stream:
    def __init__(self):
        self.sent, self.ends = [], 0

    def put(self, ids):
        self.sent.append(ids.flatten().tolist())

    def end(self):
        self.ends += 1


@pytest.mark.parametrize("key", ANSWERS)
def test_a_stream_gets_the_final_answer_and_nothing_else(key):
    model, script = scripted()
    stream, inputs, sent_by_step = Stream(), encoded(key), []
    processors = [script, lambda _, scores: (sent_by_step.append(len(stream.sent) - 1), scores)[1]]
    with GERMAN.apply(model, tokenizer=TOKENIZER):
        output = model.generate(**inputs, logits_processor=processors, max_new_tokens=120, streamer=stream)
    assert sum(stream.sent, []) == output[0].tolist() and stream.ends == 1
    assert TOKENIZER.decode(output[0, inputs.input_ids.shape[1] : -1]) == ANSWERS[key][-1]
    assert sent_by_step[-1] > 0  # It did not wait for the end.


def test_limits_and_stop_strings_count_the_final_answer():
    model, script = scripted()
    chats = [chat("opening"), chat("slip")]
    cut = langfir.complete(model, TOKENIZER, chats, GERMAN, logits_processor=[script], max_new_tokens=12)
    assert [(len(answer.tokens), answer.ended) for answer in cut] == [(12, False)] * 2
    stopped = langfir.complete(
        model, TOKENIZER, chats, GERMAN, logits_processor=[script], stop_strings=["Paket", "Montag"]
    )
    assert [answer.text for answer in stopped] == ["Das Paket"] * 2


def test_a_model_that_cannot_be_turned_keeps_its_own_words():
    model, script = scripted(answers={"stubborn": ["The parcel is late. It will come soon. We are sorry for that."]})
    (answer,) = langfir.complete(model, TOKENIZER, [chat("stubborn")], GERMAN, logits_processor=[script])
    assert answer.text.endswith("We are sorry for that.")
    assert [correction.succeeded for correction in answer.corrections] == [False] * MOST_FAILURES
    assert len(script.steered_after) <= MOST_FAILURES * sum(len(each.stages) for each in ATTEMPTS)


@pytest.mark.parametrize("question", ["Antworte bitte auf Englisch.", 'Übersetze ins Englische: "Das Paket ist da."'])
def test_a_user_who_asks_for_another_language_gets_it(question):
    model, script = scripted()
    (answer,) = langfir.complete(model, TOKENIZER, [chat("opening", question)], GERMAN, logits_processor=[script])
    assert answer.text == ANSWERS["opening"][0] and not script.steered_after


def test_an_added_vector_guards_when_asked_and_a_clamp_steers_every_token_when_asked():
    model, script = scripted()
    options = {"logits_processor": [script], "max_new_tokens": 60}
    (answer,) = langfir.complete(model, TOKENIZER, [chat("slip")], tiny_vector(layer=1), guard=True, **options)
    assert answer.text == ANSWERS["slip"][1] and len(script.steered_after) <= 4
    script.steered_after.clear()
    (answer,) = langfir.complete(model, TOKENIZER, [chat("right")], GERMAN, guard=False, **options)
    assert len(script.steered_after) == len(answer.tokens) and answer.language is None


def test_steered_thinking_keeps_its_first_word_and_is_closed_before_the_end():
    english, german = "<think>\nOkay, the user wants to know this.", "<think>\nOkay, jemand will das wissen."
    model, script = scripted(answers={"thought": [english, german]})
    options = {"logits_processor": [script], "steer_thinking": True, "max_new_tokens": 60}
    (answer,) = langfir.complete(model, TOKENIZER, [chat("thought")], GERMAN, **options)
    assert answer.text == f"{german}</think>"


def test_a_model_with_virtual_tokens_is_corrected():
    model, script = scripted()
    model = get_peft_model(model, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))
    (answer,) = langfir.complete(model, TOKENIZER, [chat("opening")], GERMAN, logits_processor=[script])
    assert answer.text == ANSWERS["opening"][1]


def test_threads_share_a_model():
    model = tiny_backbone(vocab_size=len(TOKENIZER))

    def work(question):
        return langfir.complete(model, TOKENIZER, [chat("free", question)], GERMAN, max_new_tokens=40)

    questions = [f"Warum ist die Zahl {number} so wichtig?" for number in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, questions)) == list(map(work, questions))


def test_a_cache_of_the_users_ends_with_the_final_answer():
    model, script = scripted()
    cache, inputs = DynamicCache(config=model.config), encoded("slip")
    options = {"logits_processor": [script], "max_new_tokens": 60, "tokenizer": TOKENIZER, "past_key_values": cache}
    output = langfir.generate(model, GERMAN, **inputs, **options)
    assert cache.get_seq_length() == output.shape[1] - 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, _: model.generate(inputs_embeds=torch.zeros(1, 3, 32)), "needs input_ids"),
        (lambda model, _: model.generate_batch([[1, 2]]), "continuous batching"),
        (lambda model, _: model.generate(**encoded("a", "b"), past_key_values=DynamicCache()), "a cache of yours"),
        (lambda _, earlier: earlier(**encoded("a"), max_new_tokens=1), "looked up before the block"),
    ],
)
def test_what_the_guard_cannot_follow_is_refused(call, message):
    model = tiny_backbone(vocab_size=len(TOKENIZER))
    earlier = model.generate
    with GERMAN.apply(model, tokenizer=TOKENIZER), pytest.raises(ValueError, match=message):
        call(model, earlier)
