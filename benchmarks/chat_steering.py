"""Compare the clamp with a system prompt and with an added vector, on chat answers. Run it again to resume."""

import argparse
import csv
import random
from collections import defaultdict
from pathlib import Path

from peft import PeftModel

import acros
import langfir
from acros_common.results import Result
from langfir import checking
from langfir.activations.cache import Cache
from langfir.vector.generation import Completion

FLORES = {"de": "deu_Latn", "es": "spa_Latn", "ja": "jpn_Jpan", "zh": "zho_Hans", "fr": "fra_Latn", "cs": "ces_Latn"}
PROMPTS_A_GROUP = 30
LONGEST_PROMPT = 200  # characters

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="The folder of public data.")
parser.add_argument("language_id", help="lid.176.ftz")
parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
parser.add_argument("--dtype", default="float32")
parser.add_argument("--languages", nargs="+", default=["de", "es", "ja", "zh"], choices=FLORES)
parser.add_argument("--methods", nargs="+", default=["clamp", "sae-free"], help="Also any folder under OUTPUT_DIR.")
parser.add_argument("--lora", action="store_true", help="Also export the clamp, and answer through stock PEFT.")
parser.add_argument("--output_dir", type=Path, default=Path("runs/chat"), help="Delete it after changing the code.")
flags = parser.parse_args()


def test_prompts():
    """Return English prompts, and then the other languages' in turn. The odd rows are kept for tuning."""
    by_language = defaultdict(list)
    for path in sorted(flags.data.glob("language-confusion/monolingual/*/*.csv")):
        with path.open(encoding="utf-8", newline="") as file:
            for row in list(csv.DictReader(file))[::2]:
                if len(row["prompt"]) <= LONGEST_PROMPT:
                    by_language[row["language"]].append(row["prompt"])
    for prompts in by_language.values():
        random.Random(0).shuffle(prompts)
    english = by_language.pop("en")
    others = [prompt for turn in zip(*by_language.values(), strict=False) for prompt in turn]
    return english[:PROMPTS_A_GROUP] + others[:PROMPTS_A_GROUP]


def vector_of(method, language):
    folder = flags.output_dir / method
    if not (folder / f"{language}.safetensors").exists():
        sentences = flags.data / f"flores200/dev/{FLORES[language]}.dev"
        langfir.discover(model, tokenizer, sentences, language, method=method, progress=False).save_pretrained(folder)
    return langfir.SteeringVector.from_pretrained(folder, language)


def answers(name, vector=None, system=None):
    if cache.get(name) is None:
        by_length = sorted(prompts, key=lambda prompt: len(tokenizer.encode(prompt)))  # This spares padding.
        completions = checking.answer(model, tokenizer, by_length, vector, system=system, batch_size=PROMPTS_A_GROUP)
        cache.put(name, dict(zip(by_length, completions, strict=True)))
    return [Completion(*cache[name][prompt]) for prompt in prompts]


def adapter_answers(language):
    folder = flags.output_dir / "lora" / language
    if not folder.exists():
        print(langfir.export_lora(model, tokenizer, vector_of("clamp", language), folder, progress=False), flush=True)
    adapted = PeftModel.from_pretrained(model, folder)  # It changes the model in place.
    completions = answers(f"lora {language}")
    adapted.unload()
    vars(model).pop("peft_config", None)
    return completions


def share(rows, score):
    return sum(row["scores"][score] for row in rows) / len(rows)


model, tokenizer = acros.load_model(flags.model, flags.dtype)
judges = {
    "language_id": checking.load_identifier(flags.language_id),
    "similarity_model": checking.load_encoder("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
}
prompts = test_prompts()
cache = Cache(flags.output_dir / "answers", flags.model, flags.dtype, prompts)

rows = []
for language in flags.languages:
    system = checking.system_prompt(language)
    ways = {"unsteered": answers("unsteered"), "system prompt": answers(f"system {language}", system=system)}
    for method in flags.methods:
        ways[method] = answers(f"{method} {language}", vector_of(method, language))
    if flags.lora:
        ways["lora"] = adapter_answers(language)
    result = checking.judge(prompts, ways, ways["unsteered"], language, **judges)
    print(f"{language}\n{result}\n", flush=True)
    for row in result.rows:
        group = "English" if row["id"] < PROMPTS_A_GROUP else "other"
        rows.append({**row, "id": f"{language}/{row['id']}", "group": group})

metrics = {}
for group in ("English", "other", "all"):
    chosen = [row for row in rows if group in (row["group"], "all")]
    for way in ways:
        figures = ("in_language", "first_word", "loops", "keeps_meaning", "usable")
        metrics[f"{group}: {way}"] = {figure: share(chosen, f"{way}/{figure}") for figure in figures}
overall = Result("language-check", metrics, rows, {"model": flags.model, "dtype": flags.dtype})
overall.save(flags.output_dir / "results.json")
print(overall)
