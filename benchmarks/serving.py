"""Export the guard once, and measure it in llama.cpp and Ollama against the base model and the guard itself.

Both engines must be on the PATH. Set PYTHONPATH=.:tests, for the code that starts them on loopback. The export and
the answers are kept in --output_dir, so a second run resumes. The times need an idle machine.
"""

import argparse
import functools
import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from guard import GUARD, NO_THINKING, UNSTEERED, Bench, print_by_group, print_counts, show_support
from guard_cases import Case, confusion_cases, support_cases, xquad_cases
from timing import ratios
from tqdm.auto import tqdm

import langfir
from acros_common.json_types import JsonObject
from langfir.checking import Chat
from langfir.clamp.contrast import EMBEDDED_LANGUAGES
from langfir.serving.distillation import Recipe, distil
from langfir.serving.exporting import GGUF_ADAPTER, GGUF_MODEL, save_lora, save_ollama
from langfir.serving.gguf_files import GgufModel
from langfir.serving.ollama import modelfile
from langfir.vector.generation import Completion
from support.engines import ollama, serving

LLAMA_CPP, OLLAMA = "llama.cpp", "Ollama"
THREADS = 2
NO_STORED_PROMPTS = ("--cache-ram", 0)  # The server would reuse a prompt's states under another scale of the adapter.
TIMED_TOKENS = 32
TIMED_ROUNDS = 11


def request_cases(data: Path, split: str) -> list[Case]:
    """Return English prompts that ask for an answer in another language. Each prompt comes in one language only."""
    cases = [case for case in confusion_cases(data, split) if case.group == "crosslingual"]
    return cases[:: len({case.chat.language for case in cases}) + 1]


#: Each part's chats, how many of them, and the most tokens of an answer.
PARTS = {"xquad": (xquad_cases, 150, 48), "support": (support_cases, 100, 96), "requests": (request_cases, 28, 32)}


def export(bench: Bench) -> None:
    """Do what `langfir export --model` does, with some languages left out, and write the adapter in both formats."""
    flags = bench.flags
    start = time.perf_counter()
    model, tokenizer = bench.loaded
    base = GgufModel(flags.gguf_model, model)
    guard = langfir.discover_guard(
        model, tokenizer, [code for code in EMBEDDED_LANGUAGES if code not in flags.left_out]
    )
    adapter = distil(model, tokenizer, guard, None, Recipe(), base.holds)
    save_lora(adapter, flags.output_dir / "lora", base)
    save_ollama(adapter, flags.output_dir / "ollama", base, modelfile(model, tokenizer, base, GGUF_MODEL, {}))
    megabytes = (flags.output_dir / "lora/adapter_model.safetensors").stat().st_size / 1e6
    print(f"{adapter.fidelity}\nexport: {(time.perf_counter() - start) / 60:.1f} minutes, {megabytes:.1f} MB")


def ask_llama_cpp(call: Callable[..., JsonObject], scale: float, chat: Chat, new_tokens: int) -> tuple[str, bool]:
    """Return the text of the answer, and whether the model ended it."""
    options = {"temperature": 0, "max_tokens": new_tokens, "lora": [{"id": 0, "scale": scale}]}
    (choice,) = call("/v1/chat/completions", messages=chat.messages, tools=chat.tools or [], **options)["choices"]
    return as_text(choice["message"]), choice["finish_reason"] != "length"


def ask_ollama(call: Callable[..., JsonObject], chat: Chat, new_tokens: int) -> tuple[str, bool]:
    """Return the text of the answer, and whether the model ended it."""
    reply = call("exported", chat.messages, {"temperature": 0, "num_predict": new_tokens}, tools=chat.tools)
    return as_text(reply["message"]), reply["done_reason"] != "length"


def as_text(message: JsonObject) -> str:
    """Return a reply with the tool calls that the engine has parsed written out again, for the judges."""
    text = message.get("content") or ""
    for call in message.get("tool_calls", []):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        text += f"<tool_call>{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}</tool_call>"
    return text


def served_answers(
    bench: Bench, way: str, ask: Callable[[Chat, int], tuple[str, bool]], cases: Sequence[Case], new_tokens: int
) -> list[Completion]:
    """Return an engine's answer to each case, from disk where it is there."""
    _, tokenizer = bench.loaded
    adapter = hashlib.sha256((bench.flags.output_dir / "lora" / GGUF_ADAPTER).read_bytes()).hexdigest()
    answers = []
    for case in tqdm(cases, way):
        key = ["served", way if way == UNSTEERED else [way, adapter], case.chat.messages, case.chat.tools, new_tokens]
        if bench.cache.get(key) is None:
            text, ended = ask(case.chat, new_tokens)
            bench.cache.put(key, {"text": text, "tokens": tokenizer.encode(text), "ended": ended})
        answers.append(Completion(**bench.cache[key]))
    return answers


def compare_answers(bench: Bench) -> None:
    """The unsteered answers are llama.cpp's too, with the adapter's scale at 0. The guard runs in Transformers."""
    flags = bench.flags
    server = ["llama-server", "-m", flags.gguf_model, "--lora", flags.output_dir / "lora" / GGUF_ADAPTER]
    with (
        serving(*server, "-t", THREADS, "-c", 4096, *NO_STORED_PROMPTS, "--log-disable") as call,
        ollama(THREADS) as engine,
    ):
        engine.create("exported", flags.output_dir / "ollama")
        engines = {
            UNSTEERED: functools.partial(ask_llama_cpp, call, 0.0),
            LLAMA_CPP: functools.partial(ask_llama_cpp, call, 1.0),
            OLLAMA: functools.partial(ask_ollama, engine.chat),
        }
        for name, (make_cases, count, new_tokens) in PARTS.items():
            cases = make_cases(flags.data, flags.split)[: flags.count or count]
            answers = {way: served_answers(bench, way, ask, cases, new_tokens) for way, ask in engines.items()}
            answers[GUARD] = bench.answers(cases, GUARD, {**NO_THINKING, "max_new_tokens": new_tokens})
            result = bench.judge(cases, answers)
            if name == "support":
                show_support(bench, cases, result)
            elif name == "requests":
                print_counts(name, result.rows, ["in_language"])
            else:
                print_by_group(result, "in_language")
                print_by_group(result, "correct")
            replace(result, task=f"serving-{name}").save(flags.output_dir / f"{name}-{flags.split}.json")


def time_decoding(flags: argparse.Namespace) -> None:
    """Print llama.cpp's time for a fixed number of tokens, over the base model's."""
    options = ["-t", THREADS, "-c", 512, "--log-disable"]
    with_lora = ["-m", flags.gguf_model, "--lora", flags.output_dir / "lora" / GGUF_ADAPTER]
    with (
        serving("llama-server", "-m", flags.gguf_model, *options) as base,
        serving("llama-server", "-m", flags.output_dir / "ollama" / GGUF_MODEL, *options) as merged,
        serving("llama-server", *with_lora, *options) as adapted,
    ):
        request = {"prompt": "Why is the sky blue?", "n_predict": TIMED_TOKENS, "ignore_eos": True, "temperature": 0}
        calls = {"base": base, "base again": base, "merged": merged, "adapter": adapted}
        jobs = {name: lambda _, call=call: call("/completion", **request) for name, call in calls.items()}
        for name, ratio in ratios(jobs, TIMED_ROUNDS).items():
            print(f"decoding, {name}: {ratio:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder of public data.")
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--gguf_model", type=Path, required=True, help="The same model as a GGUF file.")
    parser.add_argument("--left_out", nargs="*", default=["es", "ar"], help="Languages that the export does not see.")
    parser.add_argument("--guard", type=Path, help="The guard to compare with. By default one of every language.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/serving"))
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="Tune on validation only.")
    parser.add_argument("--count", type=int, help="Chats in each part.")
    parser.set_defaults(dtype="float32", languages=None, batch_size=16, tag="")
    bench = Bench(parser.parse_args())

    if not (bench.flags.output_dir / "ollama").exists():
        export(bench)
    compare_answers(bench)
    time_decoding(bench.flags)


if __name__ == "__main__":
    main()
