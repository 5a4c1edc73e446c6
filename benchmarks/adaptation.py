"""What an adapted model writes, and the control that a user would otherwise train.

writing MODEL SOURCES TARGETS: continue the target sentences, and translate the sources after two examples.
lora MODEL SOURCES TARGETS: a plain LoRA fine-tune on the target sentences, for as many --seconds as a SENSIA run took.
"""

import argparse
import math
import random
import time

import peft
import sacrebleu
import torch
from tqdm.auto import tqdm

import acros
import langfir
from acros_common.language_id import default_identifier
from acros_common.models.batching import pad
from acros_common.repetition import repetition

NEW_TOKENS = 40
FEWEST_WORDS = 5
MOST_REPEATED = 0.1  # of a continuation's word trigrams
SHOTS = 2
SENTENCES_A_STEP = 8
WARM_UP = 0.05


def goes_on(text: str, language: str) -> bool:
    """Return whether `text` has a few words, in `language`, and no loop."""
    words = text.replace("-", " ").split()
    is_in_language = default_identifier().likeliest(" ".join(words)) == language
    return len(words) >= FEWEST_WORDS and repetition(words) <= MOST_REPEATED and is_in_language


def writing(flags: argparse.Namespace, pairs: list[tuple[str, str]]) -> None:
    """Print the share of good continuations, greedy and sampled; or with --labels, the chrF++ of translations."""
    model, tokenizer = acros.load_model(flags.model)
    shots, pairs = pairs[:SHOTS], random.Random(0).sample(pairs[SHOTS:], flags.limit)
    sources, targets = (list(side) for side in zip(*pairs, strict=True))
    torch.manual_seed(0)
    if flags.labels:
        template = "{}: {{}}\n{}:".format(*flags.labels)
        examples = "".join(f"{template.format(source)} {target}\n\n" for source, target in shots)
        prompts = [examples + template.format(source) for source in sources]
        texts = langfir.continue_texts(model, tokenizer, prompts, max_new_tokens=64)
        translations = [text.strip().partition("\n")[0] for text in texts]
        print(f"chrF++ {sacrebleu.corpus_chrf(translations, [targets], word_order=2).score:.1f}", translations[:3])
        return
    for name, options in {"greedy": {}, "sampled": {"do_sample": True, "temperature": 0.7}}.items():
        texts = langfir.continue_texts(model, tokenizer, targets, max_new_tokens=NEW_TOKENS, **options)
        print(f"{name}: {sum(goes_on(text, flags.language) for text in texts)} of {len(texts)} go on", texts[:4])


def lora(flags: argparse.Namespace, pairs: list[tuple[str, str]]) -> None:
    """Train with warm-up and cosine decay over the given time, and save the merged model."""
    model, tokenizer = acros.load_model(flags.model)
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(r=64, lora_alpha=128, target_modules="all-linear")).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], weight_decay=0)
    rng, start = random.Random(0), time.monotonic()
    with tqdm(unit=" steps") as bar:
        while time.monotonic() - start < flags.seconds:
            batch = tokenizer(
                [target for _, target in rng.sample(pairs, SENTENCES_A_STEP)], max_length=128, truncation=True
            )
            inputs = pad(batch.input_ids, model.device)
            labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
            with torch.autocast(model.device.type, torch.bfloat16, enabled=flags.bf16):
                loss = model(**inputs, labels=labels).loss
            loss.backward()
            done = min((time.monotonic() - start) / flags.seconds, 1)
            optimizer.param_groups[0]["lr"] = flags.rate * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            bar.update()
    model.merge_and_unload().save_pretrained(flags.output_dir)
    tokenizer.save_pretrained(flags.output_dir)


def main() -> None:
    """Run one task."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["writing", "lora"])
    parser.add_argument("model")
    parser.add_argument("files", nargs=2)
    parser.add_argument("--language", default="id")
    parser.add_argument("--labels", nargs=2, help="The two languages' names, to translate.")
    parser.add_argument("--limit", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--rate", type=float, default=1e-4)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--output_dir", default="runs/plain-lora")
    flags = parser.parse_args()
    {"writing": writing, "lora": lora}[flags.task](flags, list(acros.read_parallel(*flags.files)))


if __name__ == "__main__":
    main()
