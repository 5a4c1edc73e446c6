#!/usr/bin/env bash
# Install, then run the main example. Arguments go to examples/run_induction.py.
source "$(dirname "$0")/environment.sh"
install_project ""

step "Teaching SmolLM2-135M to read word senses, in about 8 minutes. The first run downloads it"
export TRANSFORMERS_VERBOSITY=${TRANSFORMERS_VERBOSITY:-error} HF_HUB_VERBOSITY=${HF_HUB_VERBOSITY:-error}
python examples/run_induction.py "$@"
