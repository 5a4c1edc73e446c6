"""Time a model with dictionary senses against its bare backbone, on text that no earlier round has read."""

import argparse
import itertools

import torch
from acros_speed import forward, sample
from timing import ratios
from transformers import PreTrainedModel, PreTrainedTokenizerBase

import acros
from acros.senses.checks import has_reader
from acros.senses.last_states import read_states
from acros.senses.passages import passage_spans

DOCUMENTS = 8  # that `read_senses` is timed on


@torch.no_grad()
def main() -> None:
    """Print the pathway's size, and the time of each kind of work over the backbone's. Use an idle machine."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="From `acros induce`, with the preset meanings or dictionary.")
    parser.add_argument("data", help="About 30,000 tokens or more.")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()

    model, tokenizer = acros.load_model(flags.model)
    print(f"the pathway: {sum(tensor.nbytes for tensor in model.pathway.state_dict().values()) / 1e6:.1f} MB")
    documents = (tokenizer.encode(text, verbose=False) for text in acros.read_texts(flags.data))
    tokens = itertools.cycle(itertools.chain.from_iterable(documents))
    for work, length, rounds in (
        (forward, 256, 3 * flags.rounds),
        (forward, 1024, flags.rounds),
        (sample, 256, flags.rounds),
    ):
        texts = torch.tensor(list(itertools.islice(tokens, (rounds + 1) * length))).view(-1, 1, length).to(model.device)
        jobs = {
            name: lambda number, runner=runner, work=work, texts=texts: work(runner, texts[number])
            for name, runner in (("backbone", model.backbone), ("ours", model))
        }
        print(f"{work.__name__} at {length}: {ratios(jobs, rounds)['ours']:.2f}", flush=True)
    if has_reader(model):
        time_shares(model, tokenizer, list(itertools.islice(acros.read_texts(flags.data), DOCUMENTS)), flags.rounds)


def time_shares(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, texts: list[str], rounds: int) -> None:
    """Print the time of every word's shares: in a forward pass, and named, over the backbone's on those passages."""
    ids = tokenizer(" ".join(texts), return_tensors="pt", max_length=256, truncation=True).input_ids.to(model.device)
    jobs = {"backbone": lambda _: model.backbone(ids), "ours": lambda _: model(ids, output_shares=True)}
    print(f"forward with shares at 256: {ratios(jobs, 3 * rounds)['ours']:.2f}", flush=True)

    passages = [tokenizer.encode(text[start:end]) for text in texts for start, end in passage_spans(text)]
    jobs = {
        "backbone": lambda _: list(read_states(model.backbone, passages)),  # which computes no logits
        "ours": lambda _: acros.read_senses(model, tokenizer, texts, progress=False),
    }
    print(f"read_senses on {sum(map(len, passages)):,} tokens: {ratios(jobs, 3)['ours']:.2f}")


if __name__ == "__main__":
    main()
