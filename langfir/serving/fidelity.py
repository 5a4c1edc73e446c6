"""How closely an adapter follows its teacher on chats that it was not trained on, and whether that is close enough."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from transformers import PreTrainedModel

from acros_common.json_types import JsonObject
from acros_common.models.batching import context_length
from acros_common.results import Result
from langfir.checking import Chat, answer, judge
from langfir.checking.report import table, tally
from langfir.clamp.conversations import NO_THINKING
from langfir.serving.fitting import divergences, log_probabilities
from langfir.serving.lora import Factors, adapted
from langfir.serving.teaching import Lesson, Teacher

ANSWER_TOKENS = 64
ADAPTER, UNSTEERED = "adapter", "unsteered"
#: The figures of `langfir check` that are reported, and their titles.
TITLES = {
    "in_language": "in the language",
    "correct": "right",
    "tool_calls": "tool calls kept",
    "code": "code kept",
    "copied": "copied text kept",
    "loops": "loops",
    "changed": "changed",
}
#: An adapter fails if it passes one of these on fewer chats than its teacher does, by both of the margins below.
DECISIVE = ("in_language", "correct", "tool_calls", "code")
FEWEST_LOST = 3
SHARE_LOST = 0.15
POOR_FIT = 0.5


@dataclass(frozen=True)
class Fidelity:
    """An adapter beside its teacher, the guard or the vector, on held-out chats. The control has no adapter.

    Attributes:
        prompts, tokens: how many were held out, and how many tokens open the teacher's answers to them.
        kl, control_kl: at those tokens, the mean KL divergence from the teacher's distribution, in nats.
        agreement, control_agreement: the share of those tokens at which the likeliest one is the teacher's.
        answers: for a chat model, what `langfir check` says of the whole answers of all three.
    """

    prompts: int
    tokens: int
    kl: float
    control_kl: float
    agreement: float
    control_agreement: float
    answers: Result | None = field(default=None, repr=False)

    @property
    def explained(self) -> float:
        """The share of the teacher's effect that the adapter has: 1 is all, and 0 is no better than no adapter."""
        return 1 - self.kl / self.control_kl if self.control_kl > 0 else 1.0

    @property
    def shortfalls(self) -> list[str]:
        """The ways in which the adapter is clearly worse than its teacher. An export fails if there is any."""
        if not self.kl < torch.inf:
            return ["its output is not finite"]
        if self.answers is None:
            return [] if self.explained >= POOR_FIT else ["it has less than half of the vector's effect"]
        _, teacher, _ = self.answers.metrics
        found = []
        for figure in DECISIVE:
            (passed, count), (reached, own_count) = (
                tally(self.answers.rows, way, figure) for way in (teacher, ADAPTER)
            )
            lost = (own_count - reached) - (count - passed)  # A tool call that only one of them makes counts too.
            if lost >= FEWEST_LOST and lost > SHARE_LOST * count:
                found.append(f"{TITLES[figure]}, {reached} of {own_count} against the {teacher}'s {passed} of {count}")
        return found

    @property
    def is_poor(self) -> bool:
        """Whether it has any shortfall."""
        return bool(self.shortfalls)

    @property
    def counts(self) -> dict[str, dict[str, tuple[int, int]]]:
        """For each figure that applies, and each way of answering: how many answers pass, and of how many."""
        if self.answers is None:
            return {}
        rows, ways = self.answers.rows, self.answers.metrics
        counts = {title: {way: tally(rows, way, figure) for way in ways} for figure, title in TITLES.items()}
        return {title: line for title, line in counts.items() if any(count for _, count in line.values())}

    def __str__(self) -> str:
        if self.answers is not None:
            lines = {title: (self.answers.rows, figure) for figure, title in TITLES.items()}
            return table(f"{self.prompts} held-out chats", lines)
        return (
            f"the adapter has {self.explained:.0%} of the vector's effect on {self.tokens} held-out tokens: "
            f"KL {self.kl:.3g} against {self.control_kl:.3g} without it; the same next token "
            f"{self.agreement:.0%} of the time, against {self.control_agreement:.0%}"
        )


def answer_room(model: PreTrainedModel) -> int:
    """Return the most tokens of an answer that is judged."""
    return min(ANSWER_TOKENS, (context_length(model) or 4 * ANSWER_TOKENS) // 4)


def measure(teacher: Teacher, adapter: Sequence[Factors], chats: Sequence[Chat], progress: bool) -> Fidelity:
    """Return how closely the teacher's model under `adapter` follows the teacher, on `chats`."""
    lessons = teacher.teach(chats, progress)
    control_kl, control_agreement = _distance(teacher.model, lessons)
    with adapted(teacher.model, adapter):
        kl, agreement = _distance(teacher.model, lessons)
    answers = _judge_answers(teacher, adapter, chats, progress) if teacher.tokenizer.chat_template else None
    tokens = sum(len(lesson.tokens) for lesson in lessons)
    return Fidelity(len(chats), tokens, kl, control_kl, agreement, control_agreement, answers)


@torch.no_grad()
def _distance(model: PreTrainedModel, lessons: Sequence[Lesson]) -> tuple[float, float]:
    """Return the mean KL divergence from the lessons' distributions, and how often the likeliest token is theirs."""
    kls, agreements = [], []
    for lesson in lessons:
        (reached,) = log_probabilities(model, [lesson])
        kls += divergences(lesson.tokens, lesson.probabilities, reached).tolist()
        agreements += (reached.argmax(-1).cpu() == lesson.tokens[:, 0]).tolist()
    return sum(kls) / len(kls), sum(agreements) / len(agreements)


def _judge_answers(teacher: Teacher, adapter: Sequence[Factors], chats: Sequence[Chat], progress: bool) -> Result:
    model, name = teacher.model, "guard" if teacher.is_guard else "vector"
    variables = NO_THINKING | teacher.template_kwargs
    decoding: JsonObject = {"max_new_tokens": answer_room(model), "chat_template_kwargs": variables}
    labels = {way: f"checking, {way}" if progress else None for way in (UNSTEERED, name, ADAPTER)}
    answers = {
        UNSTEERED: answer(model, teacher.tokenizer, chats, progress=labels[UNSTEERED], **decoding),
        name: answer(
            model, teacher.tokenizer, chats, teacher.vector, progress=labels[name], **decoding, **teacher.options
        ),
    }
    with adapted(model, adapter):
        answers[ADAPTER] = answer(model, teacher.tokenizer, chats, progress=labels[ADAPTER], **decoding)
    return judge(teacher.as_held(chats, answers[name]), answers, answers[UNSTEERED])
