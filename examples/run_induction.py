"""Induce senses in SmolLM2-135M on a small model-written sample. Takes every flag of `acros induce`."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

from acros.cli.induce import induce
from acros.samples import sample_path
from acros_common.cli.errors import one_line_errors

with one_line_errors("run_induction.py"):
    trainer = induce(sys.argv[1:], data=str(sample_path("prose.txt")), output_dir="runs/example")

if trainer:
    folder, results = trainer.args.output_dir, trainer.run_results()
    if "eval_perplexity" in results:
        print(f"\nHeld-out perplexity before (the backbone): {results['eval_backbone_perplexity']:.2f}")
        print(f"Held-out perplexity after:                 {results['eval_perplexity']:.2f}")
    print(f"Gate: {results['gate']:.4f}")

    model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    inputs = tokenizer("The river bank was", return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=24, do_sample=False, pad_token_id=tokenizer.eos_token_id)
    print(f"Reloaded from {folder}: {tokenizer.decode(tokens[0], skip_special_tokens=True)!r}")
    print(
        "\nFor a real run:\n  acros induce --model HuggingFaceTB/SmolLM2-135M --data corpus.txt --output_dir runs/mine"
    )
