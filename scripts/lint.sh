#!/usr/bin/env bash
# Run ruff on all code, and mypy on the source.
source "$(dirname "$0")/environment.sh"
install_project "[lint]"
ruff check .
ruff format --check .

# mypy cannot follow trainer/ to its installed name, acros.trainer, so it reads an installed tree.
tree=$(mktemp -d)
trap 'rm -rf "$tree" build' EXIT
pip install --quiet --no-deps --target "$tree" .
root=$PWD
cd "$tree"
mypy --config-file "$root/pyproject.toml" --cache-dir "$root/.mypy_cache" \
  acros langfir ./*.py "$root"/examples/*.py
