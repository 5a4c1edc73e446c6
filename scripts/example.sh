#!/usr/bin/env bash
# Install, then run the main example. Arguments go to examples/run_induction.py.
source "$(dirname "$0")/environment.sh"
install_project ""
python examples/run_induction.py "$@"
