"""Teach SmolLM2-135M some Indonesian from 150 model-written pairs. Takes every flag of `acros adapt`."""

import sys
from pathlib import Path

from acros.cli.adapt import adapt, report
from acros.cli.induce import induce
from acros.samples import sample_path
from acros_common.cli.errors import one_line_errors

START = "runs/example-start"
flags = sys.argv[1:]
given = {flag.partition("=")[0] for flag in flags}
sample = {"data": [str(sample_path("sentences.tsv"))], "columns": ["en", "id"], "target_language": "id"}

with one_line_errors("run_sensia.py"):
    if not given & {"--model", "--help", "-h"} and not Path(START, "config.json").exists():
        induce(["--init_only"], data=str(sample_path("prose.txt")), output_dir=START)
    trainer = adapt(flags, model=START, output_dir="runs/example-id", **({} if "--data" in given else sample))

if trainer:
    print(report(trainer))
    print("\nFor a real run:\n  acros adapt --model runs/mine --data en.txt id.txt --output_dir runs/mine-id")
