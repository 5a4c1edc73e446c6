"""One model on one corpus. A cell is a setting's outputs for one language and split, and none is computed twice."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from tqdm.auto import tqdm

from acros_common.language_id import LanguageIdentifier
from acros_common.languages import language_code, language_name
from langfir.activations.cache import Cache, fingerprint
from langfir.activations.store import ActivationStore
from langfir.activations.tokens import tokenize
from langfir.benchmark.corpora import Splits
from langfir.benchmark.decoding import translate
from langfir.benchmark.metrics import Score, score
from langfir.methods import UNSTEERED, WITH_SAE, Setting, vector_from
from langfir.methods.equations import NoDirection
from langfir.sae import LayerSAEs
from langfir.vector.steering_vector import SteeringVector

PROMPT = "Translate an English sentence into a target language. English: {source} Target language:"
NAMING_PROMPT = "Translate an English sentence into {name}. English: {source} {name}:"

Cell = dict[str, Any]  # "outputs", and "failure" if the setting gave no vector


class Experiment:
    """With a `cache_dir`, activations and cells are saved as they come, and found again by a later run."""

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        corpus: Mapping[str, Splits],
        identifier: LanguageIdentifier | None = None,
        saes: LayerSAEs | None = None,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        max_new_tokens: int = 128,
        batch_size: int = 64,
        progress: bool = True,
    ) -> None:
        self.model, self.tokenizer, self.corpus = model, tokenizer, corpus
        self.identifier, self.saes = identifier, saes or LayerSAEs()
        self.max_new_tokens, self.batch_size, self.progress = max_new_tokens, batch_size, progress
        configs = [*model.config.to_dict().items(), *model.generation_config.to_diff_dict().items()]
        config = sorted(str(item) for item in configs if item[0] not in ("_name_or_path", "transformers_version"))
        probe = tokenize(model, tokenizer, [PROMPT])
        self.cache = Cache(cache_dir, *([fingerprint(model), config, probe] if cache_dir else ()))
        self.activations = {
            language: ActivationStore(
                model,
                tokenizer,
                [target for _, target in splits.construction],
                [source for source, _ in splits.construction],
                self.cache,
                language if progress else None,
            )
            for language, splits in corpus.items()
        }

    def only(self, languages: Iterable[str]) -> "Experiment":
        """The same experiment and cache, on some of its languages."""
        part = copy.copy(self)
        part.corpus = {code: self.corpus[code] for code in map(language_code, languages)}
        part.activations = {code: self.activations[code] for code in part.corpus}
        return part

    def vector(self, setting: Setting, language: str) -> SteeringVector | None:
        if setting.method in UNSTEERED:
            return None
        sae = self.saes.at(setting.layer, self.model) if setting.method in WITH_SAE else None
        return vector_from(self.activations[language], language, setting, sae)

    def cells(self, settings: Sequence[Setting], language: str, split: str) -> dict[Setting, Cell]:
        """A setting that finds no direction has empty outputs, which score 0."""
        keys = {setting: self._key(setting, language, split) for setting in settings}
        missing = [setting for setting in keys if self.cache.get(keys[setting]) is None]
        self.activations[language].prepare(
            need for s in missing if s.method not in UNSTEERED for need in s.needs(self.model)
        )
        # By prompts, and then by effect: many settings give one vector, as top_k does beyond the features found.
        work: dict[tuple[str, ...], dict[Any, tuple[SteeringVector | None, list[Setting]]]] = {}
        for setting in missing:
            prompts = self._prompts(setting, language, split)
            try:
                vector = self.vector(setting, language)
            except NoDirection as error:
                self.cache.put(keys[setting], {"outputs": [""] * len(prompts), "failure": str(error)})
            else:
                work.setdefault(prompts, {}).setdefault(_effect(vector), (vector, []))[1].append(setting)
        for prompts, jobs in work.items():
            vectors, owners = zip(*jobs.values(), strict=True)
            lines = translate(self.model, self.tokenizer, prompts, vectors, self.max_new_tokens, self.batch_size)
            bar = tqdm(lines, f"{language}: {split}", len(owners), unit="cell", disable=not self.progress)
            for outputs, alike in zip(bar, owners, strict=True):
                for setting in alike:
                    self.cache.put(keys[setting], {"outputs": outputs})
        return {setting: self.cache.get(key) for setting, key in keys.items()}

    def score(self, cell: Cell, language: str, split: str, resamples: int = 1000) -> Score:
        self.identifier = self.identifier or LanguageIdentifier()
        references = [target for _, target in getattr(self.corpus[language], split)]
        return score(cell["outputs"], references, language, self.identifier, resamples)

    def mean_scores(
        self, settings: Sequence[Setting], languages: Sequence[str], split: str, resamples: int = 1000
    ) -> dict[Setting, Score]:
        cells = {language: self.cells(settings, language, split) for language in languages}
        return {
            setting: Score.mean([self.score(cells[code][setting], code, split, resamples) for code in languages])
            for setting in settings
        }

    def _prompts(self, setting: Setting, language: str, split: str) -> tuple[str, ...]:
        template, name = (NAMING_PROMPT, language_name(language)) if setting.method == "prompt" else (PROMPT, None)
        return tuple(template.format(source=source, name=name) for source, _ in getattr(self.corpus[language], split))

    def _key(self, setting: Setting, language: str, split: str) -> Any:
        made_from = None if setting.method in UNSTEERED else self.corpus[language].construction
        sae = self.saes.fingerprint(setting.layer, self.model) if setting.method in WITH_SAE else None
        return "cell", asdict(setting), made_from, sae, self._prompts(setting, language, split), self.max_new_tokens


def _effect(vector: SteeringVector | None) -> Any:
    return vector and (vector.layer, vector.operator, vector.scale, vector.direction.numpy().tobytes())
