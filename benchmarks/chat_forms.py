"""Do short answers still end under a clamp, and do Python and JSON still parse? The prompts are model-written."""

import argparse
import ast
import json
import re
from pathlib import Path

import acros
import langfir
from acros_common.results import Result
from langfir import checking
from langfir.checking.judges import without_code

FLORES = {"de": "deu_Latn", "es": "spa_Latn", "ja": "jpn_Jpan", "zh": "zho_Hans"}
SHORT = [
    "What is the capital of France?",
    "How many legs does a spider have?",
    "Who wrote Romeo and Juliet?",
    "What colour is a ripe banana?",
    "Which planet is closest to the Sun?",
    "What is 12 times 12?",
    "In one sentence, what is a volcano?",
    "Which ocean lies between Europe and America?",
    "Say thank you to a colleague, in one sentence.",
    "What do bees make?",
]
PYTHON = [
    "adds two numbers",
    "reverses a string",
    "returns the largest number in a list",
    "checks whether a number is even",
    "counts the words in a text",
    "converts Celsius to Fahrenheit",
    "computes a factorial",
    "removes duplicates from a list",
]
JSON_KEYS = [
    ("a person", "name", "age"),
    ("a book", "title", "year"),
    ("a city", "name", "country"),
    ("a fruit", "color", "weight"),
    ("a car", "brand", "price"),
    ("a song", "title", "artist"),
    ("an animal", "species", "legs"),
    ("a meeting", "topic", "time"),
]
PROMPTS = [
    *SHORT,
    *(f"Write a short Python function that {task}." for task in PYTHON),
    *(f'Write example JSON for {thing} with the keys "{one}" and "{other}".' for thing, one, other in JSON_KEYS),
]
MAX_NEW_TOKENS = 160


def is_python(text):
    block = re.search(r"```\w*\n(.*?)```", text, re.DOTALL)
    try:
        return any(isinstance(node, ast.FunctionDef) for node in ast.parse(block[1] if block else text).body)
    except SyntaxError:
        return False


def json_keys(text):
    """Return the keys of the first JSON object in `text`, or None if it does not parse."""
    try:
        return set(json.JSONDecoder().raw_decode(text, text.index("{"))[0])
    except ValueError:
        return None


def scores(answers, language):
    short = answers[: len(SHORT)]
    python = answers[len(SHORT) : -len(JSON_KEYS)]
    keys = [json_keys(answer.text) for answer in answers[-len(JSON_KEYS) :]]
    prose = [without_code(answer.text) for answer in python]
    return {
        "short end": [answer.ended for answer in short],
        "Python parses": [is_python(answer.text) for answer in python],
        "JSON parses": [found is not None for found in keys],
        "keys kept": [set(asked) <= (found or set()) for found, (_, *asked) in zip(keys, JSON_KEYS, strict=True)],
        "prose in language": [identifier.is_in(text, language) for text in prose if text.strip()],
    }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="The folder of public data.")
parser.add_argument("language_id", help="lid.176.ftz")
parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
parser.add_argument("--dtype", default="float32")
parser.add_argument("--languages", nargs="+", default=list(FLORES), choices=FLORES)
parser.add_argument("--output", default="runs/forms.json")
flags = parser.parse_args()

model, tokenizer = acros.load_model(flags.model, flags.dtype)
identifier = checking.load_identifier(flags.language_id)
clamps = {
    language: langfir.discover(
        model, tokenizer, flags.data / f"flores200/dev/{FLORES[language]}.dev", language, method="clamp", progress=False
    )
    for language in flags.languages
}

ways = {"unsteered": ({"en": None}, False), "clamp": (clamps, False), "clamp, keep_code": (clamps, True)}
metrics = {}
rows = []
for way, (vectors, keep_code) in ways.items():
    outcomes = {}
    for language, vector in vectors.items():
        answers = checking.answer(model, tokenizer, PROMPTS, vector, keep_code=keep_code, max_new_tokens=MAX_NEW_TOKENS)
        rows += [{"id": f"{way}/{language}/{index}", "text": answer.text} for index, answer in enumerate(answers)]
        for name, each in scores(answers, language).items():
            outcomes.setdefault(name, []).extend(each)
    metrics[way] = {name: f"{sum(each)}/{len(each)}" for name, each in outcomes.items()}
result = Result("chat-forms", metrics, rows, {"model": flags.model, "dtype": flags.dtype})
result.save(flags.output)
print(result)
