"""A web page that keeps a chat model in its user's language, and finds and edits the meanings of a word.

pip install ".[demo]"
python examples/demo.py
"""

import argparse
import functools
import itertools
import queue
import re
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import gradio as gr
import jinja2
import langcodes
import torch
from gradio.components import Component
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.generation import BaseStreamer

import acros
import langfir
from acros.meanings import WordMeanings
from acros.samples import sample_path
from acros_common.models.generation import greedy_options

CHAT_MODEL = "ibm-granite/granite-4.0-350m"
SENSE_MODEL = "HuggingFaceTB/SmolLM2-135M"
ARTICLE = "The Harbour Bridge was built in 1932 and is 503 metres long. It carries trains, cars and cyclists."
QUESTION = "Wie lang ist die Brücke?"
OPENING = "We talked about the {}, which"

MAX_WORD_CHARACTERS = 40
MAX_TEXT_CHARACTERS = 1000
MAX_ARTICLE_CHARACTERS = 5000
MAX_CORPUS_CHARACTERS = 300_000
MAX_FILE_SIZE = "5mb"
MAX_TURNS = 12
ANSWER_TOKENS = 256
CONTINUATION_TOKENS = 20
REQUESTS_AT_ONCE = 4
UPLOAD_SECONDS = 3600

SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])")

Result = TypeVar("Result")
Updates = Generator[dict[Component, object], None, None]

# Everything that a visitor types or a model writes is escaped, so it stays text.
template = jinja2.Environment(autoescape=True).from_string
PROBLEM = template('<p role="alert" class="problem">{{ error }}</p>')
TURNS = template(
    """{% for turn in turns %}<p class="question" dir="auto">{{ turn.question }}</p><div class="pair">
    {% for name, reply in (("Plain", turn.plain), ("Guarded", turn.guarded)) %}<section aria-label="{{ name }} reply">
    <h4>{{ name }}</h4><p dir="auto">{% for text, discarded in reply.pieces %}{{ text }}
    {%- if discarded %} <del>{{ discarded }}</del> {% endif %}{% endfor %}</p><small>{{ reply.note }}</small></section>
    {% endfor %}</div>{% endfor %}"""
)
MEANINGS = template(
    """<div class="pair">{% for meaning in found.meanings %}<section aria-label="Meaning {{ loop.index }}">
    <h4>{{ meaning.name }}</h4><meter value="{{ meaning.count }}" max="{{ found.uses | length }}"></meter>
    <small>{{ meaning.count }} of {{ found.uses | length }} uses</small>{% for use in found.uses_of(loop.index0)[:3] %}
    <p dir="auto">{{ use.before[-80:] }}<b>{{ use.form }}</b>{{ use.after[:80] }}</p>{% endfor %}</section>
    {% endfor %}</div>"""
)
CONTINUATIONS = template(
    """<div class="pair">{% for name, text in (("Unedited", texts[0]), ("Edited", texts[1])) %}
    <section aria-label="{{ name }} continuation"><h4>{{ name }}</h4><p dir="auto">{{ prompt }}<b>{{ text }}</b></p>
    </section>{% endfor %}</div>"""
)
STYLE = """
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(210px, 100%), 1fr)); gap: 12px; }
.pair section, .problem { border: 1px solid var(--body-text-color-subdued); border-radius: 8px; padding: 8px 12px; }
.pair p, .question, .problem { white-space: pre-wrap; overflow-wrap: anywhere; }
.pair h4 { margin: 0; } .pair meter { width: 100%; } .pair del { color: #e5484d; } .problem { border-color: #e5484d; }
.question { font-weight: 600; margin: 16px 0 8px !important; }
"""


def checked(text: str | None, name: str, max_characters: int = MAX_TEXT_CHARACTERS) -> str:
    """Return `text` without the space around it, or raise a ValueError if it is empty or too long."""
    text = (text or "").strip()
    if not text:
        raise ValueError(f"{name} is empty; type something there")
    if len(text) > max_characters:
        raise ValueError(f"{name} has {len(text):,} characters; shorten it to {max_characters:,}")
    return text


class Steps(BaseStreamer):
    """Queues what `generate` sends: the prompts, and then a token for each row. Text streamers take only one row."""

    def __init__(self) -> None:
        self.queue: queue.SimpleQueue[torch.Tensor | None] = queue.SimpleQueue()

    def put(self, value: torch.Tensor) -> None:
        self.queue.put(value)

    def end(self) -> None:
        self.queue.put(None)


def stream(
    generate: Callable[..., Result], tokenizer: PreTrainedTokenizerBase
) -> Generator[tuple[list[str], Result | None], None, None]:
    """Run `generate` in a thread. Yield every row's new text after each token, and at the end with the result."""
    steps = Steps()
    reader_left = threading.Event()

    def is_unread(tokens: torch.Tensor, scores: object, **options: object) -> torch.Tensor:
        return torch.full((len(tokens),), reader_left.is_set(), device=tokens.device)

    with ThreadPoolExecutor(max_workers=1) as pool:
        call = pool.submit(generate, streamer=steps, stopping_criteria=[is_unread])
        call.add_done_callback(lambda _: steps.end())  # After an error too.
        columns, texts = [], ["", ""]
        try:
            for tokens in itertools.islice(iter(steps.queue.get, None), 1, None):
                columns.append(tokens)
                texts = tokenizer.batch_decode(torch.stack(columns, dim=1), skip_special_tokens=True)
                texts = [text.rstrip("\N{REPLACEMENT CHARACTER}") for text in texts]  # A token can end mid-character.
                yield texts, None
        finally:
            reader_left.set()
        yield texts, call.result()


@dataclass
class Reply:
    """A reply's `text`, what the guard discarded at each of its characters, and a `note` on that."""

    text: str = ""
    discarded: list[tuple[int, str]] = field(default_factory=list)
    note: str = ""

    @property
    def pieces(self) -> Iterator[tuple[str, str]]:
        start = 0
        for end, discarded in [*self.discarded, (len(self.text), "")]:
            yield self.text[start:end], discarded
            start = end


@dataclass
class Turn:
    question: str
    plain: Reply = field(default_factory=Reply)
    guarded: Reply = field(default_factory=Reply)


@dataclass
class Chat:
    """A chat model and its guard. Each call names the guard for its own row, so visitors can share them."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    guard: langfir.LanguageGuard
    max_new_tokens: int

    def answer(self, turns: Sequence[Turn], article: str) -> Generator[None, None, None]:
        """Write both replies of the last of `turns`, and yield as they grow. Each side sees its own earlier ones."""
        chats = [messages_of(turns, article, side) for side in ("plain", "guarded")]
        generate = functools.partial(
            langfir.complete, self.model, self.tokenizer, chats, [None, self.guard], max_new_tokens=self.max_new_tokens
        )
        turn = turns[-1]
        with closing(stream(generate, self.tokenizer)) as steps:
            for texts, completions in steps:
                turn.plain, turn.guarded = (Reply(text) for text in texts)
                if completions:
                    plain, guarded = completions
                    turn.plain.note = "" if plain.ended else f"Cut at {self.max_new_tokens} tokens."
                    turn.guarded = self._marked(texts[1], guarded)
                yield

    def _marked(self, text: str, answer: langfir.Completion) -> Reply:
        made = [one for one in answer.corrections if one.succeeded]
        befores = [self.tokenizer.decode(answer.tokens[: one.position], skip_special_tokens=True) for one in made]
        if answer.language is None:
            note = (
                f"The guard stood down. It holds only these languages: {', '.join(map(name_of, self.guard.languages))}."
            )
        elif len(made) < len(answer.corrections):
            note = f"The guard could not keep all of this in {name_of(answer.language)}."
        else:
            note = f"Held to {name_of(answer.language)}, " + ("in place of the struck text." if made else "unchanged.")
        note += "" if answer.ended else f" Cut at {self.max_new_tokens} tokens."
        return Reply(text, [(len(before), one.discarded) for before, one in zip(befores, made, strict=True)], note)


def name_of(code: str) -> str:
    return langcodes.get(code).display_name()


def messages_of(turns: Sequence[Turn], article: str, side: str) -> list[dict[str, str]]:
    """Return one side's conversation up to the last question. The article stands before the first."""
    messages: list[dict[str, str]] = []
    for turn in turns:
        content = turn.question if messages else f"{article}\n\n{turn.question}".lstrip()
        messages += [{"role": "user", "content": content}, {"role": "assistant", "content": getattr(turn, side).text}]
    return messages[:-1]


@dataclass
class Words:
    """A decoder that finds meanings and edits them. Each call makes its own edit, so visitors can share it."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase

    def meanings(self, word: str, texts: Sequence[str]) -> WordMeanings:
        # An iterator, because a list of strings could be taken for the names of files on the server.
        return acros.find_meanings(self.model, self.tokenizer, iter(texts), word)

    def continuations(self, prompt: str, word: str, meaning: str) -> Generator[list[str], None, None]:
        """Yield what follows `prompt` without an edit, and with `word` read in `meaning`."""
        if not re.search(rf"(?<![a-z]){re.escape(word)}(?![a-z])", prompt, re.IGNORECASE):
            raise ValueError(f"the text to continue lacks {word!r}, so an edit would change nothing; add that word")
        edit = acros.read_as(self.model, self.tokenizer, word, meaning)
        inputs = self.tokenizer([prompt, prompt], return_tensors="pt").to(self.model.device)
        options = {**inputs, **greedy_options(self.model), "max_new_tokens": CONTINUATION_TOKENS}
        generate = functools.partial(acros.generate, self.model, [None, edit], **options)
        with closing(stream(generate, self.tokenizer)) as steps:
            yield from (texts for texts, _ in steps)


def corpus(pasted: str, upload: str | None, column: str) -> list[str]:
    """Return the sentences of the uploaded file, or else of the pasted text, however it is broken into lines."""
    texts = [pasted or ""]
    if upload:
        texts, characters = [], 0
        try:
            for text in acros.read_texts(upload, column=column.strip() or None):
                texts.append(text)
                characters += len(text)
                if characters > MAX_CORPUS_CHARACTERS:
                    raise ValueError(f"the file has over {MAX_CORPUS_CHARACTERS:,} characters; use `acros meanings`")
        except ValueError as error:
            raise ValueError(str(error).replace(upload, Path(upload).name)) from None
    lines = checked("\n".join(texts), "the text", MAX_CORPUS_CHARACTERS).splitlines()
    return [sentence for line in lines for sentence in SENTENCE_END.split(line) if sentence.strip()]


@dataclass
class Visit:
    """One visitor's state in one tab. Only their `latest` request may change the page."""

    latest: object = None
    turns: list[Turn] = field(default_factory=list)
    word: str = ""  # that the latest request is about

    def stop(self) -> None:
        self.latest = None

    def serve(self, updates: Updates, problem: gr.HTML) -> Updates:
        """Pass on `updates` until the visitor stops or asks anew. An error goes into `problem`, and an old one out."""
        request = self.latest = object()
        yield {problem: ""}
        try:
            with closing(updates):
                for update in updates:
                    if self.latest is not request:
                        break
                    yield update
            yield {problem: gr.skip()}  # Gradio sends a request's last update again when it ends.
        except ValueError as error:
            yield {problem: PROBLEM.render(error=error) if self.latest is request else gr.skip()}


def kept_on_reload(page: gr.Blocks, *boxes: gr.Textbox) -> None:
    """Keep what is typed into `boxes` in the visitor's own browser."""
    for box in boxes:
        key = f"acros-langfir {box.label}"
        box.change(None, box, js=f"text => sessionStorage.setItem({key!r}, text)")
        page.load(None, box, box, js=f"text => sessionStorage.getItem({key!r}) ?? text")


def on(triggers: Sequence[Any], handler: Callable[..., object], inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
    """Run `handler` on every trigger, also while an earlier call is running."""
    gr.on(triggers, handler, inputs, outputs, trigger_mode="multiple", show_progress="minimal")


def add_chat_tab(page: gr.Blocks, chat: Chat) -> None:
    gr.Markdown("Write in your own language. The guard steers only where the reply leaves it, and no prompt names it.")
    visit = gr.State(Visit())
    article = gr.Textbox(ARTICLE, label="Article", info="Optional. The model reads it before the chat.", max_lines=6)
    conversation = gr.HTML(padding=False)
    message = gr.Textbox(QUESTION, label="Message")
    problem = gr.HTML(padding=False)
    with gr.Row():
        send = gr.Button("Send", variant="primary", min_width=90)
        stop, clear = gr.Button("Stop", min_width=90), gr.Button("New chat", min_width=90)
    gr.Markdown("A small model gets facts and grammar wrong, most of all outside English.")

    def replies(visit: Visit, question: str, text: str) -> Updates:
        turn = Turn(checked(question, "the message"))
        text = text.strip() and checked(text, "the article", MAX_ARTICLE_CHARACTERS)
        earlier = [one for one in visit.turns if one.plain.text and one.guarded.text]
        if len(earlier) >= MAX_TURNS:
            raise ValueError(f"this chat has {MAX_TURNS} turns; start a new one")
        turns = visit.turns = [*earlier, turn]
        yield {conversation: TURNS.render(turns=turns), message: ""}
        with closing(chat.answer(turns, text)) as steps:
            for _ in steps:
                yield {conversation: TURNS.render(turns=turns)}

    def answer(visit: Visit, question: str, text: str) -> Updates:
        yield from visit.serve(replies(visit, question, text), problem)

    def start_anew(visit: Visit) -> tuple[str, str]:
        visit.latest, visit.turns = None, []
        return "", ""

    on([send.click, message.submit], answer, [visit, message, article], [problem, conversation, message])
    on([stop.click], Visit.stop, [visit], [])
    on([clear.click], start_anew, [visit], [problem, conversation])
    kept_on_reload(page, article)


def add_meanings_tab(page: gr.Blocks, words: Words) -> None:
    gr.Markdown("The model sorts a word's uses into meanings and names them, with no labels and no dictionary.")
    visit = gr.State(Visit())
    word = gr.Textbox("spring", label="Word")
    sample = "\n".join(acros.read_texts(sample_path("spring.tsv"), column="text"))
    pasted = gr.Textbox(sample, label="Texts", info="Twenty uses or more work best.", lines=3, max_lines=3)
    with gr.Accordion("Or a file, in place of those texts", open=False):
        upload = gr.File(label="File")
        column = gr.Textbox(label="Column", info="For a table with several.")
    find = gr.Button("Find its meanings", variant="primary")
    problem = gr.HTML(padding=False)
    found = gr.HTML(padding=False)

    choice = gr.Radio([], label="Read the word as", visible=False)
    with gr.Row():
        meaning = gr.Textbox(label="Meaning", placeholder="Pick one above, or type your own", min_width=260)
        prompt = gr.Textbox(OPENING.format("spring"), label="Text to continue", min_width=260)
    edit_problem = gr.HTML(padding=False)
    with gr.Row():
        write, stop = gr.Button("Continue", min_width=90), gr.Button("Stop", min_width=90)
    written = gr.HTML(padding=False)

    def meanings_of(its_word: str, text: str, path: str | None, name: str) -> Updates:
        yield {found: "", written: "", edit_problem: "", choice: gr.update(choices=[], value=None, visible=False)}
        result = words.meanings(checked(its_word, "the word", MAX_WORD_CHARACTERS), corpus(text, path, name))
        names = [one.name for one in result.meanings]
        yield {found: MEANINGS.render(found=result), choice: gr.update(choices=names, value=None, visible=True)}

    def continuations(text: str, its_word: str, gloss: str) -> Updates:
        yield {written: ""}
        text, its_word = checked(text, "the text to continue"), checked(its_word, "the word", MAX_WORD_CHARACTERS)
        with closing(words.continuations(text, its_word, checked(gloss, "the meaning"))) as steps:
            for texts in steps:
                yield {written: CONTINUATIONS.render(prompt=text, texts=texts)}

    # As a default argument, this shows the progress bars of `find_meanings` on the page.
    tracker = gr.Progress(track_tqdm=True)

    def show(visit: Visit, its_word: str, text: str, path: str | None, name: str, _: gr.Progress = tracker) -> Updates:
        visit.word = its_word
        yield from visit.serve(meanings_of(its_word, text, path, name), problem)

    def edit(visit: Visit, text: str, its_word: str, gloss: str) -> Updates:
        visit.word = its_word
        yield from visit.serve(continuations(text, its_word, gloss), edit_problem)
        if not visit.word:  # An update may have crossed the one that cleared the page for a new word.
            yield {written: ""}

    def new_word(visit: Visit, its_word: str) -> object:
        if its_word == visit.word:  # The last keys can arrive after the request that Enter made.
            return gr.skip()
        visit.latest, visit.word = None, ""
        return ["", "", "", "", gr.update(choices=[], value=None, visible=False)]

    results = [problem, edit_problem, found, written, choice]
    on([find.click, word.submit], show, [visit, word, pasted, upload, column], results)
    on([write.click, prompt.submit, meaning.submit], edit, [visit, prompt, word, meaning], [edit_problem, written])
    on([choice.input], edit, [visit, prompt, word, choice], [edit_problem, written])
    on([stop.click], Visit.stop, [visit], [])
    word.change(new_word, [visit, word], results, trigger_mode="always_last", show_progress="hidden")
    choice.input(None, choice, meaning, js="name => name")
    word.change(None, word, [prompt, meaning], js=f"word => [{OPENING!r}.replace('{{}}', () => word.trim()), '']")
    kept_on_reload(page, word, pasted)


def build_page(chat: Chat, words: Words) -> gr.Blocks:
    with gr.Blocks(title="acros-langfir", analytics_enabled=False, delete_cache=(UPLOAD_SECONDS,) * 2) as page:
        gr.Markdown("# Read and steer meaning and language")
        with gr.Tab("Chat"):
            add_chat_tab(page, chat)
        with gr.Tab("Meanings"):
            add_meanings_tab(page, words)
    return page.queue(default_concurrency_limit=REQUESTS_AT_ONCE)


def load_models(flags: argparse.Namespace) -> tuple[Chat, Words]:
    print(f"[1/3] Loading {flags.chat_model}. The first start downloads it.", flush=True)
    model, tokenizer = acros.load_model(flags.chat_model, flags.dtype)
    if flags.guard:
        print(f"[2/3] Loading the guard {flags.guard}.", flush=True)
        guard = langfir.LanguageGuard.from_pretrained(flags.guard)
    else:
        print("[2/3] Making its guard. `langfir guard` saves one, for --guard.", flush=True)
        guard = langfir.discover_guard(model, tokenizer, flags.languages)
    print(f"[3/3] Loading {flags.sense_model}.", flush=True)
    return Chat(model, tokenizer, guard, flags.max_new_tokens), Words(*acros.load_model(flags.sense_model, flags.dtype))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Try the language guard and word meanings in a browser.")
    parser.add_argument("--chat_model", default=CHAT_MODEL, help="a chat model's Hub id or folder")
    guard = parser.add_mutually_exclusive_group()
    guard.add_argument("--guard", help="its guard's Hub id or folder; by default one is made")
    guard.add_argument("--languages", nargs="+", help="make the guard for these codes alone, which is quicker")
    parser.add_argument("--sense_model", default=SENSE_MODEL, help="a decoder's or an ACROS model's Hub id or folder")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--max_new_tokens", type=int, default=ANSWER_TOKENS, help="the length of the longest answer")
    parser.add_argument("--port", type=int, help="by default the first free one from 7860")
    flags = parser.parse_args(argv)
    if flags.max_new_tokens < 1:
        parser.error("--max_new_tokens must be 1 or more")
    try:
        # Gradio listens on 127.0.0.1 unless GRADIO_SERVER_NAME is set, as it is in a Space.
        build_page(*load_models(flags)).launch(
            server_port=flags.port,
            share=False,
            ssr_mode=False,
            enable_monitoring=False,
            run_history=False,
            footer_links=[],
            max_file_size=MAX_FILE_SIZE,
            css=STYLE,
        )
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
