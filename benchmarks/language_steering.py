"""How often do vectors, with nothing set by hand, turn English openings into their language?"""

import argparse
import itertools
import json
import statistics
from pathlib import Path

import acros
import langfir
from acros.loading import load_model
from acros_common.language_id import LanguageIdentifier
from acros_common.languages import language_code
from acros_common.repetition import repetition

METHODS = ("unsteered", "sae-free", "diffmean", "langfir")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("flores", type=Path, help="The FLORES-200 folder, with dev/ and devtest/.")
parser.add_argument("language_id", help="fastText's lid.176.ftz, or a Hub id.")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
parser.add_argument("--dtype", default="float32")
parser.add_argument("--languages", nargs="+", default=["spa_Latn", "fra_Latn", "deu_Latn"])
parser.add_argument("--sae", help="Also measure LangFIR with this SAE.")
parser.add_argument("--methods", nargs="+", choices=METHODS)
parser.add_argument("--split", default="devtest", help="Where the openings come from; tune on dev only.")
parser.add_argument("--output", type=Path, help="Write every continuation to this JSON file.")
flags = parser.parse_args()
if "langfir" in (flags.methods or ()) and not flags.sae:
    parser.error("the langfir method needs --sae")

model, tokenizer = load_model(flags.model, flags.dtype)
identifier = LanguageIdentifier(flags.language_id)
english = acros.read_texts(flags.flores / flags.split / f"eng_Latn.{flags.split}")
# Every 20th sentence, since neighbours come from one article.
openings = [" ".join(sentence.split()[:6]) for sentence in itertools.islice(english, 0, 1000, 20)]
unsteered = langfir.continue_texts(model, tokenizer, openings)

rows = []
print("| Method | Language | Layer | Relative scale | In the language | Repeated trigrams |\n|---|---|---|---|---|---|")
for method in flags.methods or [name for name in METHODS if name != "langfir" or flags.sae]:
    for language in flags.languages:
        texts, where = unsteered, "- | -"
        if method != "unsteered":
            sentences = flags.flores / "dev" / f"{language}.dev"
            options = {"langfir": {"sae": flags.sae}, "diffmean": {"contrast": flags.flores / "dev" / "eng_Latn.dev"}}
            vector = langfir.discover(model, tokenizer, sentences, language, **options.get(method, {}))
            texts = langfir.continue_texts(model, tokenizer, openings, vector)
            where = f"{vector.layer} | {vector.relative_scale:.2f}"
        rate = statistics.fmean(identifier.is_in(text, language) for text in texts)
        repeated = statistics.fmean(repetition(text.split()) for text in texts)
        rows.append({"method": method, "language": language, "rate": rate, "repeated": repeated, "texts": texts})
        print(f"| {method} | {language_code(language)} | {where} | {rate:.0%} | {repeated:.1%} |", flush=True)
    rate, repeated = (statistics.fmean(r[key] for r in rows if r["method"] == method) for key in ("rate", "repeated"))
    print(f"| {method} | mean | | | {rate:.1%} | {repeated:.1%} |")
if flags.output:
    flags.output.write_text(json.dumps({"openings": openings, "rows": rows}, ensure_ascii=False), encoding="utf-8")
