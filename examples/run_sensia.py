"""Teach SmolLM2-135M some Indonesian from 150 model-written pairs. Takes every flag of `acros adapt`."""

import sys
from pathlib import Path

from acros.cli.adapt import adapt, report
from acros.cli.induce import induce
from acros_common.cli.errors import one_line_errors
from acros_common.samples import sample_path

START = "runs/example-start"  # An untrained ACROS model, made here unless --model names another.

flags = sys.argv[1:]
given = {flag.partition("=")[0] for flag in flags}
needs_start = given.isdisjoint({"--model", "--help", "-h"})

defaults: dict[str, object] = {"model": START, "output_dir": "runs/example-id"}
if "--data" not in given:
    defaults.update(data=[str(sample_path("sentences.tsv"))], columns=["en", "id"], target_language="id")

with one_line_errors("run_sensia.py"):
    if needs_start and not Path(START, "config.json").exists():
        induce(["--init_only"], data=str(sample_path("prose.txt")), output_dir=START)
    trainer = adapt(flags, **defaults)

if trainer is not None:  # Only the main process reports, and a dry run has nothing to report.
    print(report(trainer))
    print("\nFor a real run:")
    print("  acros adapt --model runs/mine --data en.txt id.txt --output_dir runs/mine-id")
