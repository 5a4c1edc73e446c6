"""One model on one corpus. A cell is a setting's outputs for one language and split, and none is computed twice."""

import copy
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data.pairs import Pair
from acros_common.fingerprints import module_digest
from acros_common.json_types import JsonObject
from acros_common.language_id import LanguageIdentifier
from acros_common.languages import language_code, language_name
from acros_common.models.batching import require_head
from acros_common.models.generation import INHERITED_OPTIONS
from langfir.activations.cache import Cache
from langfir.activations.layers import name_of
from langfir.activations.store import ActivationStore, TextSet
from langfir.activations.tokens import tokenize
from langfir.benchmark.corpora import Splits
from langfir.benchmark.decoding import translate
from langfir.clamp.benchmarking import clamp_vector
from langfir.methods import UNSTEERED, WITH_SAE, Setting, vector_from
from langfir.methods.equations import NoDirection
from langfir.methods.table import CLAMP
from langfir.metrics import Score, score
from langfir.sae import LayerSAEs
from langfir.vector.steering_vector import SteeringVector

#: A chat model answers this one with a language's name, which is in that language and translates nothing.
PAPER_PROMPT = "Translate an English sentence into a target language. English: {source} Target language:"
DEFAULT_PROMPT = "Translate an English sentence into a target language. English: {source} Translation:"
#: Only this one, the control's, names the language.
NAMING_PROMPT = "Translate an English sentence into {name}. English: {source} {name}:"
NAMED_PROMPTS = {"paper": PAPER_PROMPT, "default": DEFAULT_PROMPT}
SOURCE_FIELD = "{source}"
CONFIG_KEYS_WITHOUT_EFFECT = ("_name_or_path", "transformers_version")

#: "outputs" has a line for each sentence. If the setting gave no vector, "failure" says why.
Cell = JsonObject


class _Job(NamedTuple):
    """A vector to translate with, and the settings that all give it."""

    vector: SteeringVector | None
    settings: list[Setting]


class Experiment:
    """Translations by one model of one corpus, under any settings, and their scores.

    Args:
        corpus: each language's pairs, as `read_corpus` returns them.
        identifier: judges an output's language. The default one is loaded when first needed.
        saes: for the methods that need one.
        cache_dir: where activations and cells are saved as they come, and found again by a later run.
        max_new_tokens: the most tokens in a translation.
        batch_size: how many translations are generated at a time.
        prompt: a text with `{source}` in it, or "paper" for the paper's, which suits base models only.

    Example:
        >>> experiment = Experiment(model, tokenizer, read_corpus("flores-plus", ["de"]))
        >>> setting = Setting("diffmean", layer=17, scale=0.5, relative=True)
        >>> experiment.mean_scores([setting], ["de"], "test")[setting]["acc"]
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        corpus: Mapping[str, Splits],
        identifier: LanguageIdentifier | None = None,
        saes: LayerSAEs | None = None,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        max_new_tokens: int = 128,
        batch_size: int = 64,
        progress: bool = True,
        prompt: str = DEFAULT_PROMPT,
    ) -> None:
        require_head(model)
        self.prompt = prompt_template(prompt)
        self.model = model
        self.tokenizer = tokenizer
        self.corpus = corpus
        self.identifier = identifier
        self.saes = saes or LayerSAEs()
        self.max_new_tokens = max_new_tokens
        self.batch_size = batch_size
        self.progress = progress
        scope = _cache_scope(model, tokenizer) if cache_dir else ()
        self.cache = Cache(cache_dir, *scope)
        self.activations = {language: self._new_store(language) for language in corpus}

    def only(self, languages: Iterable[str]) -> "Experiment":
        """Return the same experiment, with the same cache, on some of its languages."""
        part = copy.copy(self)
        part.corpus = {code: self.corpus[code] for code in map(language_code, languages)}
        part.activations = {code: self.activations[code] for code in part.corpus}
        return part

    def describe(self) -> JsonObject:
        """Return what a result records of the experiment: the model, its SAEs, and the sizes."""
        splits = next(iter(self.corpus.values()))
        return {
            "model": name_of(self.model),
            "dtype": str(self.model.dtype).removeprefix("torch."),
            "saes": str(self.saes) or None,
            "sizes": {name: len(pairs) for name, pairs in splits._asdict().items()},
            "max_new_tokens": self.max_new_tokens,
            "prompt": self.prompt,
        }

    def vector(self, setting: Setting, language: str) -> SteeringVector | None:
        """Return the vector that `setting` makes from the language's construction set; None if it does not steer."""
        if setting.method in UNSTEERED:
            return None
        if setting.method == CLAMP:
            sentences = [target for _, target in self.corpus[language].construction]
            return clamp_vector(self.model, self.tokenizer, sentences, language, setting, self.cache, self.progress)
        sae = None
        if setting.method in WITH_SAE:
            sae = self.saes.at(setting.layer, self.model)
            self.saes.variance_explained(setting.layer, self.activations[language])  # It warns of a poor fit.
        return vector_from(self.activations[language], language, setting, sae)

    def cells(self, settings: Sequence[Setting], language: str, split: str) -> dict[Setting, Cell]:
        """Return each setting's translations of the language's `split`, "validation" or "test".

        Only those that the cache lacks are generated. A setting that finds no direction has empty outputs, which
        score 0.
        """
        keys = {setting: self._cell_key(setting, language, split) for setting in settings}
        missing = {setting: key for setting, key in keys.items() if self.cache.get(key) is None}
        self._read_activations(missing, language)

        # By prompts, and then by effect: many settings give one vector, as top_k does beyond the features found.
        jobs: dict[tuple[str, ...], dict[Hashable, _Job]] = {}
        for setting, key in missing.items():
            prompts = self._prompts(setting, language, split)
            try:
                vector = self.vector(setting, language)
            except NoDirection as error:
                self.cache.put(key, {"outputs": [""] * len(prompts), "failure": str(error)})
                continue
            by_effect = jobs.setdefault(prompts, {})
            job = by_effect.setdefault(_effect(vector), _Job(vector, []))
            job.settings.append(setting)

        for prompts, by_effect in jobs.items():
            self._run_jobs(prompts, list(by_effect.values()), keys, f"{language}: {split}")
        return {setting: self.cache[key] for setting, key in keys.items()}

    def score(self, cell: Cell, language: str, split: str, resamples: int = 1000) -> Score:
        """Return the score of a cell of that `language` and `split`, with `resamples` bootstrap draws."""
        self.identifier = self.identifier or LanguageIdentifier()
        references = [target for _, target in self._pairs(language, split)]
        return score(cell["outputs"], references, language, self.identifier, resamples)

    def mean_scores(
        self, settings: Sequence[Setting], languages: Sequence[str], split: str, resamples: int = 1000
    ) -> dict[Setting, Score]:
        """Return each setting's score on `split`, as the mean over `languages`."""
        cells = {language: self.cells(settings, language, split) for language in languages}
        means = {}
        for setting in settings:
            scores = [self.score(cells[language][setting], language, split, resamples) for language in languages]
            means[setting] = Score.mean(scores)
        return means

    def _new_store(self, language: str) -> ActivationStore:
        pairs = self.corpus[language].construction
        sources = [source for source, _ in pairs]
        targets = [target for _, target in pairs]
        progress_label = language if self.progress else None
        return ActivationStore(self.model, self.tokenizer, targets, sources, self.cache, progress_label)

    def _read_activations(self, settings: Iterable[Setting], language: str) -> None:
        """Read for all of `settings` at once, so that each set of texts passes through the model only once."""
        needs: list[tuple[TextSet, int]] = []
        for setting in settings:
            if setting.method not in (*UNSTEERED, CLAMP):
                needs += setting.needs(self.model)
        self.activations[language].prepare(needs)

    def _run_jobs(
        self, prompts: Sequence[str], jobs: Sequence[_Job], keys: Mapping[Setting, object], label: str
    ) -> None:
        """Translate with each job's vector, and cache its cells as soon as they are done."""
        vectors = [job.vector for job in jobs]
        translations = translate(self.model, self.tokenizer, prompts, vectors, self.max_new_tokens, self.batch_size)
        bar = tqdm(translations, desc=label, total=len(jobs), unit="cell", disable=not self.progress)
        for outputs, job in zip(bar, jobs, strict=True):
            for setting in job.settings:
                self.cache.put(keys[setting], {"outputs": outputs})

    def _pairs(self, language: str, split: str) -> list[Pair]:
        return getattr(self.corpus[language], split)

    def _prompts(self, setting: Setting, language: str, split: str) -> tuple[str, ...]:
        sources = [source for source, _ in self._pairs(language, split)]
        if setting.method == "prompt":
            name = language_name(language)
            return tuple(NAMING_PROMPT.format(source=source, name=name) for source in sources)
        return tuple(self.prompt.replace(SOURCE_FIELD, source) for source in sources)

    def _cell_key(self, setting: Setting, language: str, split: str) -> tuple[object, ...]:
        """Return all that a cell depends on, apart from the model, which is in the cache's scope."""
        construction = None if setting.method in UNSTEERED else self.corpus[language].construction
        sae = self.saes.fingerprint(setting.layer, self.model) if setting.method in WITH_SAE else None
        prompts = self._prompts(setting, language, split)
        return "cell", asdict(setting), construction, sae, prompts, self.max_new_tokens


def prompt_template(prompt: str) -> str:
    """Return the template that `prompt` names, or `prompt` itself if it is one."""
    template = NAMED_PROMPTS.get(prompt, prompt)
    if SOURCE_FIELD not in template:
        raise ValueError(f"prompt={prompt!r}; use {', '.join(NAMED_PROMPTS)}, or a text with {SOURCE_FIELD} in it")
    return template


def _cache_scope(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> tuple[object, ...]:
    """Return what tells one model's work from another's: its weights, its configs, and how it tokenises a prompt."""
    decoding = {key: value for key, value in model.generation_config.to_diff_dict().items() if key in INHERITED_OPTIONS}
    entries = [*model.config.to_dict().items(), *decoding.items()]
    config = sorted(str((key, value)) for key, value in entries if key not in CONFIG_KEYS_WITHOUT_EFFECT)
    return module_digest(model), config, tokenize(model, tokenizer, [PAPER_PROMPT])


def _effect(vector: SteeringVector | None) -> Hashable:
    """Return a key that is equal for vectors that steer alike."""
    if vector is None:
        return None
    gate = None if vector.gate is None else vector.gate.numpy().tobytes()
    return vector.layer, vector.operator, vector.scale, vector.direction.numpy().tobytes(), gate
