"""`LanguageGuard`: keep a chat model in its user's language, whichever of many that is."""

import itertools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.cards import render_card
from acros_common.data import read_texts
from acros_common.hub import find_artifact
from acros_common.json_types import JsonObject
from acros_common.language_checks import check_code, check_language
from acros_common.language_id import default_identifier
from acros_common.languages import language_code, variety_name
from acros_common.models.batching import require_head
from hub_acros import Repository, push
from langfir.activations.identity import identity_of
from langfir.activations.layers import tokenizer_of
from langfir.clamp.contrast import EMBEDDED_LANGUAGES, embedded_sentences
from langfir.clamp.discovery import as_vector, check_enough, clamped_layers, varied
from langfir.clamp.family import ClampFamily, discover_family
from langfir.guard.rewriting import Guarding
from langfir.vector import SteeringVector
from langfir.vector.chats import check_tokenizer
from langfir.vector.steering import SteeringOptions, applied, check_fits
from storage_acros import CARD, Kind, check_version, writing_folder

FORMAT = "langfir-guard"
FORMAT_VERSION = 1
FILE = "guard.safetensors"
MOST_SENTENCES = 100


@dataclass(frozen=True, eq=False)
class LanguageGuard:
    """Lets a chat model write, and corrects it where it leaves the language of its user. `discover_guard` makes one.

    Attributes:
        family: the clamps that write a wrong part again.
        first_layer: the first that they edit.
        identity: what a `SteeringVector` records of its model.
        tokenizer: the one that it was made with, until it is saved.

    Example:
        >>> guard = LanguageGuard.from_pretrained("you/guard")
        >>> (answer,) = langfir.complete(model, tokenizer, [chat], guard)
        >>> answer.text, answer.language, answer.corrections
    """

    family: ClampFamily = field(repr=False)
    first_layer: int
    identity: JsonObject
    tokenizer: PreTrainedTokenizerBase | None = field(default=None, repr=False)
    _vectors: dict[str, SteeringVector] = field(default_factory=dict, init=False, repr=False)

    @property
    def languages(self) -> tuple[str, ...]:
        """The codes of the languages that it holds. It stands down for any other."""
        return tuple(self.family.languages)

    @property
    def base_model(self) -> str | None:
        """The Hub id or folder name of the model that it was made for."""
        return self.identity.get("base_model")

    def __str__(self) -> str:
        return f"a guard for {self.base_model or 'one model'}, in {', '.join(self.languages)}"

    def vector(self, language: str) -> SteeringVector:
        """Return the clamp of one language, which holds every answer to that language."""
        code = language_code(language)
        if code not in self.languages:
            raise ValueError(f"this guard has no {code}; use one of {', '.join(self.languages)}")
        if code not in self._vectors:
            self._vectors[code] = as_vector(self.family.clamp(code), self.first_layer, code, **self.identity)
        return self._vectors[code]

    def apply(
        self,
        model: PreTrainedModel,
        *,
        strength: float = 1.0,
        steer_thinking: bool = False,
        tokenizer: PreTrainedTokenizerBase | None = None,
    ) -> AbstractContextManager[None]:
        """Guard `model.generate` inside a `with` block. The arguments are those of `SteeringVector.apply`."""
        options = SteeringOptions(strength, steer_thinking=steer_thinking, tokenizer=tokenizer)
        return applied(model, self.edit(model, options))

    def edit(self, model: PreTrainedModel, options: SteeringOptions) -> Guarding:
        """Return what guards `model`, once it is known to fit."""
        if options.guard is False or options.positions != "last":
            raise ValueError("a guard does not steer every token; for that, use one language's guard.vector(code)")
        check_fits(self.vector("en").operation, model, "guard's", self.base_model)
        tokenizer = options.tokenizer or self.tokenizer or tokenizer_of(model)
        if tokenizer is None:
            raise ValueError("the guard reads the text as it is written; pass tokenizer= too")
        return Guarding(
            lambda code: self.vector(code).operation,
            self.languages,
            tokenizer,
            None,
            options.strength,
            options.steer_thinking,
        )

    def save_pretrained(self, folder: str | os.PathLike[str], overwrite: bool = False) -> Path:
        """Write `guard.safetensors` and a card, and return the file.

        It replaces an earlier guard only if that is for this model and has no other language, or with `overwrite`.
        """
        with writing_folder(folder, guard_kind(None if overwrite else self)) as scratch:
            self._write(scratch)
        return Path(folder).expanduser() / FILE

    def push_to_hub(
        self, repo_id: str, private: bool | None = None, token: str | None = None, overwrite: bool = False
    ) -> str:
        """Upload what `save_pretrained` writes, under the same rule, and return the commit's URL."""
        kind = guard_kind(None if overwrite else self)
        repository = Repository(repo_id, private, token)
        return push(repository, kind, lambda new, _: self._write(new), "Add a language guard", reads=[FILE]).commit_url

    def _write(self, folder: Path) -> None:
        fields = {**vars(self.family), "first_layer": self.first_layer, "identity": self.identity}
        tensors = {name: value.contiguous() for name, value in fields.items() if isinstance(value, Tensor)}
        metadata = {name: json.dumps(value) for name, value in fields.items() if name not in tensors}
        save_file(tensors, folder / FILE, {"format": FORMAT, "format_version": str(FORMAT_VERSION), **metadata})
        names = {code: variety_name(code) for code in self.languages}
        card = render_card(
            "langfir_guard.md", self.base_model, self.identity.get("license"), ["langfir", "guard"], names=names
        )
        (folder / CARD).write_text(card, encoding="utf-8")

    @classmethod
    def from_pretrained(cls, source: str | os.PathLike[str], **hub_options: Any) -> "LanguageGuard":
        """Return the guard in a Hub repository, a folder or a file. The keywords are `hf_hub_download`'s."""
        path = find_artifact(os.fspath(source), FILE, "make one with `langfir guard`", **hub_options)
        try:
            with safe_open(path, "pt") as file:
                metadata = dict(file.metadata() or {})
                if metadata.pop("format", None) != FORMAT:
                    raise ValueError(f"{path} is not a language guard; make one with `langfir guard`")
                check_version(path, int(metadata.pop("format_version")), FORMAT_VERSION)
                fields = {name: json.loads(text) for name, text in metadata.items()}
                fields |= {name: file.get_tensor(name).clone() for name in file.offset_keys()}
            first_layer, identity = fields.pop("first_layer"), fields.pop("identity")
            return cls(ClampFamily(**fields), first_layer, identity)
        except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
            raise ValueError(f"{path} is truncated or not a language guard ({error}); get a fresh copy") from error


def guard_kind(successor: LanguageGuard | None) -> Kind:
    """Return the kind of output that a guard is. With a `successor`, only a guard that it includes is replaced."""

    def is_earlier(path: Path) -> bool:
        earlier = LanguageGuard.from_pretrained(path)
        return not successor or (
            earlier.base_model == successor.base_model and {*earlier.languages} <= {*successor.languages}
        )

    if successor is None:
        return Kind("a guard", is_earlier, card_sign="# A language guard")
    remedy = "give another place, or pass overwrite=True, or --overwrite"
    return Kind("a guard that this one includes", is_earlier, card_sign="# A language guard", remedy=remedy)


def discover_guard(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    languages: Sequence[str] | None = None,
    sentences: Mapping[str, Iterable[str]] | None = None,
    *,
    chat_template_kwargs: JsonObject | None = None,
    progress: bool = True,
) -> LanguageGuard:
    """Make a guard for a chat model. It needs no data of yours.

    Args:
        languages: those of the 16 built-in ones that it should hold; by default all. English is always one.
        sentences: 20 or more for each further language or variety, by its code, as anything that `read_texts` takes.
        chat_template_kwargs: variables of the chat template. Thinking is turned off for the measurements in any case.

    Example:
        >>> guard = discover_guard(model, tokenizer, sentences={"cs": "czech.txt"})
        >>> guard.save_pretrained("guard")
    """
    require_head(model)
    check_tokenizer(tokenizer)
    if not tokenizer.chat_template:
        raise ValueError("a guard is for a chat model, and this tokenizer has no chat template; use `discover`")
    texts = guard_sentences(languages, sentences)
    family = discover_family(model, tokenizer, texts, chat_template_kwargs or {}, progress)
    first_layer = clamped_layers(model)[0]
    return LanguageGuard(family, first_layer, dict(identity_of(model)), tokenizer)


def guard_sentences(
    languages: Sequence[str] | None, sentences: Mapping[str, Iterable[str]] | None
) -> dict[str, list[str]]:
    """Return the sentences of each language of a guard, or say what is wrong with these arguments."""
    own = {}
    for name, source in (sentences or {}).items():
        check_code(name)
        code = language_code(name)
        own[code] = list(itertools.islice(read_texts(source), MOST_SENTENCES))
        check_enough(own[code])
        check_language(own[code], code)
        if code.partition("-")[0] not in default_identifier().languages:
            raise ValueError(f"fastText cannot tell when a user writes {code}; make a clamp for it with `discover`")
    if isinstance(languages, str):
        raise ValueError(f"languages is one string; give a list, such as [{languages!r}]")
    for name in languages or ():
        check_code(name)
    texts = {}
    for code in dict.fromkeys(
        ["en", *map(language_code, EMBEDDED_LANGUAGES if languages is None else languages), *own]
    ):
        if code not in own and code not in EMBEDDED_LANGUAGES:
            raise ValueError(f"{code} is not built in; give 20 sentences of it, or use {', '.join(EMBEDDED_LANGUAGES)}")
        texts[code] = varied(own.get(code) or embedded_sentences(code), seed=0)
    if len(texts) < 2:
        raise ValueError("a guard needs a language besides English; name one, or leave the languages out")
    return texts
