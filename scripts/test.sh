#!/usr/bin/env bash
# Install, then run the tests on tiny models. Arguments go to pytest.
source "$(dirname "$0")/environment.sh"
install_project "[test]"
python -m pytest -n auto --dist worksteal "$@"
