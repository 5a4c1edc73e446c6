"""A web page that steers a chat model's language, and shows and edits the senses of a word.

pip install ".[demo]"
python examples/demo.py
"""

import argparse
import functools
import itertools
import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import gradio as gr
import torch
from gradio.components import Component
from transformers import BatchEncoding, PreTrainedModel, PreTrainedTokenizerBase
from transformers.generation import BaseStreamer

import acros
import langfir
from acros.samples import sample_path
from acros_common.models.generation import greedy_options

CHAT_MODEL = "ibm-granite/granite-4.0-350m"
SENSE_MODEL = "HuggingFaceTB/SmolLM2-135M"
# The package has 20 model-written sentences in each of these.
LANGUAGES = {
    "Arabic": "ar",
    "Chinese": "zh",
    "Dutch": "nl",
    "English": "en",
    "French": "fr",
    "German": "de",
    "Hindi": "hi",
    "Indonesian": "id",
    "Italian": "it",
    "Japanese": "ja",
    "Korean": "ko",
    "Portuguese": "pt",
    "Russian": "ru",
    "Spanish": "es",
    "Turkish": "tr",
    "Vietnamese": "vi",
}
NEW_LANGUAGE = "Another language…"

MAX_TEXT_CHARACTERS = 500
MAX_WORD_CHARACTERS = 40
MIN_SENTENCES = 20
MAX_SENTENCES = 100
MAX_STRENGTH = 1.5
ANSWER_TOKENS = 120
CONTINUATION_TOKENS = 16
SENSES_SHOWN = 4
CLAMPS_KEPT = 32
REQUESTS_AT_ONCE = 2

Shares = dict[str, float]  # by the sense's nearest words
Updates = Iterator[dict[Component, object]]


class Chat:
    """A chat model and its clamps. Each call names its own clamp, so visitors can share it."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, max_new_tokens: int) -> None:
        if not tokenizer.chat_template:
            raise ValueError("the chat model has no chat template; use an instruction-tuned model")
        self.model = model
        self.tokenizer = tokenizer
        self.max_new_tokens = max_new_tokens
        # The sentences are part of the key, so that one visitor's "pl" is never another's.
        self.clamp = functools.lru_cache(CLAMPS_KEPT)(self._discover)

    def _discover(self, code: str, sentences: tuple[str, ...]) -> langfir.SteeringVector:
        # An iterator, because a list of strings could be taken for the names of files on the server.
        return langfir.discover(self.model, self.tokenizer, iter(sentences), language=code, method="clamp")

    def answers(self, question: str, clamp: langfir.SteeringVector, strength: float) -> Iterator[list[str]]:
        """Yield the unsteered and the steered answer as they grow."""
        messages = [{"role": "user", "content": question}]
        inputs = self.tokenizer.apply_chat_template(
            [messages, messages], add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        options = {**greedy_options(self.model), "strength": strength, "tokenizer": self.tokenizer}
        generate = functools.partial(langfir.generate, self.model, [None, clamp], **options)
        return stream(generate, self.tokenizer, inputs.to(self.model.device), self.max_new_tokens)


class Senses:
    """A model with dictionary senses. Each call makes its own edit, so visitors can share it."""

    def __init__(self, model: acros.AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase) -> None:
        self.model = model
        self.tokenizer = tokenizer

    def shares(self, first: str, second: str, word: str) -> list[Shares]:
        """Return the largest senses of `word` in each of two sentences."""
        sentences = [checked(first, "the first sentence"), checked(second, "the second sentence")]
        word = checked(word, "the word", MAX_WORD_CHARACTERS)
        shares = []
        for senses in acros.compare_senses(self.model, self.tokenizer, sentences, word):
            by_name: Shares = defaultdict(float)  # Two senses can have the same nearest words.
            for sense in senses[:SENSES_SHOWN]:
                by_name[", ".join(sense.neighbours)] += sense.share
            shares.append(dict(by_name))
        return shares

    def continuations(self, prompt: str, word: str, meaning: str | None) -> Iterator[list[str]]:
        """Yield `prompt` as it is continued without an edit, and with `word` read in `meaning`."""
        prompt = checked(prompt, "the text to continue")
        if not meaning:
            raise ValueError("no meaning is chosen; show the senses, and choose one")
        # This refuses a prompt that lacks the word, in which an edit would change nothing.
        acros.inspect_senses(self.model, self.tokenizer, prompt, word)

        edit = acros.read_as(self.model, self.tokenizer, word, meaning)
        inputs = self.tokenizer([prompt, prompt], return_tensors="pt").to(self.model.device)
        generate = functools.partial(acros.generate, self.model, [None, edit], **greedy_options(self.model))
        for texts in stream(generate, self.tokenizer, inputs, CONTINUATION_TOKENS):
            yield [prompt + text for text in texts]


def checked(text: str | None, name: str, max_characters: int = MAX_TEXT_CHARACTERS) -> str:
    """Return `text` without the space around it, or raise a ValueError if it is empty or too long."""
    text = (text or "").strip()
    if not text:
        raise ValueError(f"{name} is empty; type something there")
    if len(text) > max_characters:
        raise ValueError(f"{name} has {len(text):,} characters; shorten it to {max_characters}")
    return text


def language_sample(language: str, new_code: str, pasted: str) -> tuple[str, tuple[str, ...]]:
    """Return the code and the sentences of one of `LANGUAGES`, or else of the pasted language."""
    if language in LANGUAGES:
        code = LANGUAGES[language]
        return code, tuple(acros.read_texts(sample_path("languages.tsv"), column=code))

    code = checked(new_code, "the language code", MAX_WORD_CHARACTERS)
    lines = enumerate((pasted or "").splitlines(), start=1)
    sentences = [checked(line, f"line {number} of the sentences") for number, line in lines if line.strip()]
    different = tuple(dict.fromkeys(sentences))
    if not MIN_SENTENCES <= len(different) <= MAX_SENTENCES:
        raise ValueError(
            f"paste {MIN_SENTENCES} to {MAX_SENTENCES} different sentences, one a line; this text has {len(different)}"
        )
    return code, different


class Steps(BaseStreamer):
    """Queues what `generate` sends: the prompts, and then a token for each row. Text streamers take only one row."""

    def __init__(self) -> None:
        self.queue: queue.SimpleQueue[torch.Tensor | None] = queue.SimpleQueue()

    def put(self, value: torch.Tensor) -> None:
        self.queue.put(value)

    def end(self) -> None:
        self.queue.put(None)


def stream(
    generate: Callable[..., object], tokenizer: PreTrainedTokenizerBase, inputs: BatchEncoding, max_new_tokens: int
) -> Iterator[list[str]]:
    """Run `generate` in a thread, and yield every row's new text after each token."""
    steps = Steps()
    reader_left = threading.Event()

    def is_unread(tokens: torch.Tensor, scores: object, **options: object) -> torch.Tensor:
        return torch.full((len(tokens),), reader_left.is_set(), device=tokens.device)

    with ThreadPoolExecutor(max_workers=1) as pool:
        options = {"max_new_tokens": max_new_tokens, "streamer": steps, "stopping_criteria": [is_unread]}
        call = pool.submit(generate, **inputs, **options)
        call.add_done_callback(lambda _: steps.end())  # After an error too.
        columns = []
        try:
            for tokens in itertools.islice(iter(steps.queue.get, None), 1, None):
                columns.append(tokens)
                texts = tokenizer.batch_decode(torch.stack(columns, dim=1), skip_special_tokens=True)
                yield [text.rstrip("\N{REPLACEMENT CHARACTER}") for text in texts]  # A token can end mid-character.
        finally:
            reader_left.set()
        call.result()  # Raises the thread's error, if it had one.


def problem_box() -> gr.Textbox:
    """Return a hidden box for messages. They quote the visitor's text, which `gr.Error` would render as HTML."""
    return gr.Textbox(label="Please check your input", interactive=False, visible=False)


def shown(error: ValueError) -> object:
    """Return the update that puts `error` in a `problem_box`."""
    return gr.update(value=str(error), visible=True)


def add_chat_tab(chat: Chat) -> None:
    gr.Markdown("A clamp keeps the answer in one language. The prompt does not name it, and no weight is changed.")
    question = gr.Textbox("Why is the sky blue?", label="Question")
    with gr.Row():
        language = gr.Dropdown(
            [*LANGUAGES, NEW_LANGUAGE], value="Spanish", label="Language", info="Its first answer waits for its clamp."
        )
        strength = gr.Slider(
            0, MAX_STRENGTH, value=1, step=0.05, label="Strength", info="0 does nothing, and 1 is the usual."
        )
    with gr.Row(visible=False) as new_language:
        code = gr.Textbox(label="Language code", placeholder="pl")
        pasted = gr.Textbox(
            label="Sentences", info=f"{MIN_SENTENCES} to {MAX_SENTENCES}, one a line.", lines=5, max_lines=5, scale=4
        )
    button = gr.Button("Answer", variant="primary")
    problem = problem_box()
    with gr.Row(equal_height=True):
        plain = gr.Textbox(label="Unsteered answer", lines=7, interactive=False)
        steered = gr.Textbox(label="Steered answer", lines=7, interactive=False)
    gr.Markdown(f"Answers are cut at {chat.max_new_tokens} tokens. A small model gets facts and grammar wrong.")

    # As a default argument, this shows the progress bars of `langfir.discover` on the page.
    tracker = gr.Progress(track_tqdm=True)

    def answer(
        question: str, language: str, strength: float, code: str, pasted: str, progress: gr.Progress = tracker
    ) -> Updates:
        try:
            question = checked(question, "the question")
            progress(0, desc="Finding the clamp")
            clamp = chat.clamp(*language_sample(language, code, pasted))
            for plain_text, steered_text in chat.answers(question, clamp, strength):
                yield {problem: gr.update(visible=False), plain: plain_text, steered: steered_text}
        except ValueError as error:
            yield {problem: shown(error), plain: "", steered: ""}

    language.change(lambda name: gr.update(visible=name == NEW_LANGUAGE), language, new_language)
    gr.on(
        [button.click, question.submit],
        answer,
        inputs=[question, language, strength, code, pasted],
        outputs=[problem, plain, steered],
        show_progress_on=steered,
    )


def add_senses_tab(senses: Senses) -> None:
    gr.Markdown("A sense is named by its nearest words. Its share is how much of the word it makes up in a sentence.")
    with gr.Row():
        first = gr.Textbox("She sat on the bank of the river.", label="First sentence", scale=3)
        second = gr.Textbox("The bank approved her loan.", label="Second sentence", scale=3)
        word = gr.Textbox("bank", label="Word in both")
    show_button = gr.Button("Show the senses", variant="primary")
    problem = problem_box()
    with gr.Row():
        first_shares = gr.Label(label="Senses in the first", show_heading=False)
        second_shares = gr.Label(label="Senses in the second", show_heading=False)
    meaning = gr.Radio([], label="Meaning", info="Show the senses, then choose how the model is to read the word.")
    prompt = gr.Textbox("They walked to the bank and", label="Text to continue", submit_btn="Continue")
    with gr.Row(equal_height=True):
        plain = gr.Textbox(label="Unedited continuation", lines=2, interactive=False)
        edited = gr.Textbox(label="Edited continuation", lines=2, interactive=False)

    def cleared() -> dict[Component, object]:
        return {
            problem: gr.update(visible=False),
            first_shares: None,
            second_shares: None,
            meaning: gr.update(choices=[], value=None),
            plain: "",
            edited: "",
        }

    def show_senses(first: str, second: str, word: str) -> dict[Component, object]:
        try:
            in_first, in_second = senses.shares(first, second, word)
        except ValueError as error:
            return cleared() | {problem: shown(error)}
        choices = gr.update(choices=list(in_first | in_second), value=None)
        return cleared() | {first_shares: in_first, second_shares: in_second, meaning: choices, shown_word: word}

    def continue_text(prompt: str, word: str, meaning: str | None) -> Updates:
        try:
            for plain_text, edited_text in senses.continuations(prompt, word, meaning):
                yield {problem: gr.update(visible=False), plain: plain_text, edited: edited_text}
        except ValueError as error:
            yield {problem: shown(error), plain: "", edited: ""}

    # The meanings belong to the word whose senses are on the page, whatever has been typed in its box since.
    shown_word = gr.State("")
    gr.on(
        [show_button.click, first.submit, second.submit, word.submit],
        show_senses,
        inputs=[first, second, word],
        outputs=[*cleared(), shown_word],
        show_progress_on=[first_shares, second_shares],
    )
    gr.on(
        [meaning.input, prompt.submit],
        continue_text,
        inputs=[prompt, shown_word, meaning],
        outputs=[problem, plain, edited],
        show_progress_on=edited,
        trigger_mode="always_last",
    )


def build_page(chat: Chat, senses: Senses) -> gr.Blocks:
    with gr.Blocks(title="acros-langfir", analytics_enabled=False) as page:
        gr.Markdown("# Read and steer meaning and language")
        with gr.Tab("Chat"):
            add_chat_tab(chat)
        with gr.Tab("Senses"):
            add_senses_tab(senses)
    return page.queue(default_concurrency_limit=REQUESTS_AT_ONCE)


def load_models(chat_model: str, sense_model: str, dtype: str, max_new_tokens: int) -> tuple[Chat, Senses]:
    print(f"[1/3] Loading {chat_model}. The first start downloads it.", flush=True)
    model, tokenizer = acros.load_model(chat_model, dtype)
    chat = Chat(model, tokenizer, max_new_tokens)
    print(f"[2/3] Loading {sense_model}.", flush=True)
    model, tokenizer = acros.load_model(sense_model, dtype)
    if model.config.model_type == acros.AcrosConfig.model_type:
        print("[3/3] It has senses already.", flush=True)
    else:
        print("[3/3] Building its dictionary of senses.", flush=True)
        model = acros.build_dictionary(model, tokenizer)
    return chat, Senses(model, tokenizer)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Try language steering and word senses in a browser.")
    parser.add_argument("--chat_model", default=CHAT_MODEL, help="a chat model's Hub id or folder")
    parser.add_argument("--sense_model", default=SENSE_MODEL, help="a decoder's or an ACROS model's Hub id or folder")
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--max_new_tokens", type=int, default=ANSWER_TOKENS, help="the length of the longest answer")
    parser.add_argument("--port", type=int, help="by default the first free one from 7860")
    arguments = parser.parse_args(argv)
    if arguments.max_new_tokens < 1:
        parser.error("--max_new_tokens must be 1 or more")
    try:
        models = load_models(arguments.chat_model, arguments.sense_model, arguments.dtype, arguments.max_new_tokens)
        page = build_page(*models)
        # Gradio listens on 127.0.0.1 unless GRADIO_SERVER_NAME is set, as it is in a Space.
        page.launch(
            server_port=arguments.port,
            share=False,
            ssr_mode=False,
            enable_monitoring=False,
            run_history=False,
            footer_links=[],
        )
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
