"""All-words WSD in the format of Raganato et al. (2017)."""

import os
import re
import statistics
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acros.senses.checks import has_senses
from acros.senses.sense_reader import with_untrained_control
from acros.wsd.methods import METHODS, check_methods, score_meanings
from acros.wsd.question import WsdQuestion
from acros.wsd.wordnet import load_wordnet
from acros_common.data import read_lines
from acros_common.data.xml_files import read_elements
from acros_common.results import Result

NO_SPACE_BEFORE = re.compile(r"[.,;:!?%)]+|n't|'(s|d|m|re|ve|ll)?")
ESCAPES = {"``": '"', "''": '"', "-LRB-": "(", "-RRB-": ")"}


@dataclass(frozen=True)
class Instance:
    id: str
    question: WsdQuestion
    gold: frozenset[str]


def read_instances(path: str | os.PathLike[str], wordnet: str | None = None) -> list[Instance]:
    """From `NAME.data.xml` with `NAME.gold.key.txt` beside it, gzipped or not, or from their folder."""
    data = _one_file(Path(path), "*.data.xml*") if Path(path).is_dir() else Path(path)
    if not data.exists():
        raise FileNotFoundError(f"no such file: {data}; give NAME.data.xml or its folder")
    keys = _one_file(data.parent, f"{data.name.partition('.data.xml')[0]}.gold.key.txt*")
    gold = {name: frozenset(answers) for name, *answers in map(str.split, read_lines(keys))}
    lexicon, instances = load_wordnet(wordnet), []
    for sentence in read_elements(data, "sentence"):
        text, targets = "", []
        for token in sentence:
            word = ESCAPES.get(token.text or "", token.text or "")
            text += word if not text or text[-1] == "(" or NO_SPACE_BEFORE.fullmatch(word) else f" {word}"
            if token.tag == "instance":
                targets.append((token.attrib, (len(text) - len(word), len(text))))
        for target, span in targets:
            name = target.get("id", "")
            meanings = lexicon.meanings(target.get("lemma", "").lower(), target.get("pos", ""))
            if not gold.get(name) or not meanings:
                raise ValueError(f"{data}: instance {name!r} has no key in {keys.name}, or no lemma in WordNet 3.0")
            instances.append(Instance(name, WsdQuestion(text, span, meanings), gold[name]))
    return instances


def evaluate(
    model: Any,
    tokenizer: Any,
    instances: Sequence[Instance],
    methods: Sequence[str] | None = None,
    progress: bool = True,
) -> Result:
    """F1 of `methods`, by default all that the model can run; sense methods stand beside an untrained pathway.

    Every instance is answered, so F1 is accuracy. Ties are broken by a hash, which knows nothing of WordNet's order;
    `f1_ties_to_first` breaks them by that order instead, as the paper's probe does.
    """
    methods = methods or [name for name, method in METHODS.items() if has_senses(model) or not method.uses_senses]
    check_methods(model, methods)
    if not instances:
        raise ValueError("there are no instances to evaluate")
    needs_control = any(METHODS[method].uses_senses for method in methods)
    controls = {"untrained": with_untrained_control(model)["untrained"]} if needs_control else {}
    ambiguous = [instance.question for instance in instances if len(instance.question.meanings) > 1]
    results = score_meanings(model, tokenizer, ambiguous, methods, controls, progress)

    rows: list[dict[str, Any]] = [
        {
            "id": i.id,
            "gold": sorted(i.gold),
            "keys": [m.key for m in i.question.meanings],
            "scores": {},
            "candidates": {},
        }
        for i in instances
    ]
    metrics = {}
    for system, all_scores in results.items():
        remaining, in_order, tied = iter(all_scores), [], []
        for row in rows:
            scores = row["candidates"][system] = next(remaining) if len(row["keys"]) > 1 else [0.0]
            best = [key for key, score in zip(row["keys"], scores, strict=True) if score == max(scores)]
            _, answer = min((zlib.crc32(f"{row['id']} {key}".encode()), key) for key in best)
            row["scores"][system] = float(answer in row["gold"])
            in_order.append(best[0] in row["gold"])
            tied.append(len(best) > 1)
        rare = [row["scores"][system] for row in rows if row["keys"][0] not in row["gold"]]
        method = METHODS[system.partition("/")[0]]
        metrics[system] = {
            "f1": 100 * statistics.fmean(row["scores"][system] for row in rows),
            "f1_not_first": 100 * statistics.fmean(rare) if rare else None,
            "tied": statistics.fmean(tied),
            "f1_ties_to_first": 100 * statistics.fmean(in_order),
            "uses_senses": method.uses_senses,
            "uses_prior": method.uses_prior,
        }
    return Result("wsd", metrics, rows, {"not_first": sum(row["keys"][0] not in row["gold"] for row in rows)})


def _one_file(folder: Path, pattern: str) -> Path:
    files = sorted(folder.glob(pattern))
    if len(files) != 1:
        raise FileNotFoundError(f"{folder} has {len(files)} files named {pattern}; it needs exactly one")
    return files[0]
