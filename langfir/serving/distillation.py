"""From a guard or a vector to an adapter that is known to follow it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.json_types import JsonObject
from acros_common.models.batching import require_head
from langfir.activations.layers import find_blocks, name_of, width_of
from langfir.activations.residuals import evaluating
from langfir.checking.chat_files import Source, read_chats
from langfir.guard.language_guard import LanguageGuard
from langfir.serving.fidelity import Fidelity, answer_room, measure
from langfir.serving.fitting import fit_adapter
from langfir.serving.lora import Factors, Outlet, find_outlets
from langfir.serving.teaching import ANSWER_TOKENS, Teacher
from langfir.vector import SteeringVector
from langfir.vector.steering import SteeringOptions, has_name

RANK = 16  # vLLM's default limit
EXAMPLES = 400
FEWEST_EXAMPLES = 8
HOLD_OUT_EVERY = 12
UNCHANGED_DEPTH = 1 / 3  # The first blocks get no adapter, and so need no backward pass.


@dataclass(frozen=True)
class Recipe:
    """How an adapter is made. `export_lora` describes each."""

    rank: int = RANK
    examples: int = EXAMPLES
    strength: float = 1.0
    guard: bool | None = None
    same_model: bool = False
    chat_template_kwargs: JsonObject | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.examples < FEWEST_EXAMPLES:
            raise ValueError(f"examples={self.examples}; use {FEWEST_EXAMPLES} or more")


class Adapter(NamedTuple):
    """The factors of each outlet, whom they imitate, and how closely."""

    factors: list[Factors]
    teacher: Teacher
    fidelity: Fidelity


def distil(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    vector: LanguageGuard | SteeringVector,
    prompts: Source | None,
    recipe: Recipe,
    can_hold: Callable[[Outlet], bool] | None = None,
) -> Adapter:
    """Return an adapter that makes `model` answer as it does under `vector`, or raise a ValueError if it does not.

    Args:
        can_hold: whether the format that is to be written has a place for a change of that outlet.
    """
    if recipe.same_model:
        vector = _renamed(vector, name_of(model))
    _check_model(model, vector, recipe.rank)
    is_guard = bool(tokenizer.chat_template) if recipe.guard is None else recipe.guard
    if not tokenizer.chat_template and (is_guard or isinstance(vector, LanguageGuard)):
        raise ValueError("a guard is for a chat model, and this tokenizer has no chat template; export a vector")
    teacher = Teacher(model, tokenizer, vector, recipe.strength, is_guard, recipe.chat_template_kwargs or {})
    vector.edit(model, SteeringOptions(**teacher.options, tokenizer=tokenizer))  # It refuses what does not fit.

    own = [] if prompts is None else read_chats(prompts)
    own_held_out = own[HOLD_OUT_EVERY - 1 :: HOLD_OUT_EVERY]
    own_to_train_on = [chat for chat in own[: 2 * recipe.examples] if chat not in own_held_out[: recipe.examples]]
    chats = teacher.choose_chats(own_to_train_on, recipe.examples, held_out=False, room=ANSWER_TOKENS)
    to_hold_out = max(FEWEST_EXAMPLES // 2, recipe.examples // HOLD_OUT_EVERY)
    held_out = teacher.choose_chats(own_held_out, to_hold_out, held_out=True, room=answer_room(model))

    with evaluating(model):
        depth = len(find_blocks(model))
        outlets = list(filter(can_hold, find_outlets(model, range(int(UNCHANGED_DEPTH * depth), depth))))
        if not outlets:
            raise ValueError("the GGUF file has none of this model's weights; give the same model's file")
        lessons = teacher.teach(chats, recipe.progress)
        lessons = teacher.good_lessons(chats, lessons) or lessons
        count = len(lessons) if tokenizer.chat_template else recipe.examples  # There are few plain prompts.
        factors = fit_adapter(model, outlets, lessons, recipe.rank, count, recipe.progress)
        fidelity = measure(teacher, factors, held_out, recipe.progress)

    if fidelity.is_poor:
        raise ValueError(
            f"the adapter does not work, and was not saved: {'; '.join(fidelity.shortfalls)}\n{fidelity}\n"
            "try more examples, a higher rank, or chats like your users'"
        )
    return Adapter(factors, teacher, fidelity)


def _renamed(vector: LanguageGuard | SteeringVector, name: str | None) -> LanguageGuard | SteeringVector:
    if isinstance(vector, LanguageGuard):
        return replace(vector, identity=vector.identity | {"base_model": name})
    return replace(vector, base_model=name)


def _check_model(model: PreTrainedModel, vector: LanguageGuard | SteeringVector, rank: int) -> None:
    require_head(model)
    if getattr(model, "peft_config", None):
        raise ValueError("this model has an adapter already; merge it first, with merge_and_unload()")
    if any("_orig_mod" in name for name, _ in model.named_modules()):
        raise ValueError("torch.compile has renamed this model's modules; export the model before you compile it")
    if not 1 <= rank <= width_of(model):
        raise ValueError(f"rank={rank}; use 1 to {width_of(model)}")
    own = vector.vector("en") if isinstance(vector, LanguageGuard) else vector
    model_type = model.config.get_text_config().model_type
    if own.model_type not in (None, model_type) or not has_name(model, own.base_model):
        raise ValueError(
            f"this was made for {own.base_model or own.model_type}, not {name_of(model) or model_type}; make a new "
            "one. For a renamed copy of that model, pass --same_model, or in Python same_model=True"
        )
