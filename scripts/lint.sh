#!/usr/bin/env bash
# Run ruff on all code, and mypy and import-linter on the source.
source "$(dirname "$0")/environment.sh"
install_project "[lint]"
ruff check .
ruff format --check .

# Neither can follow trainer/ to its installed name, acros.trainer, so they read an installed tree.
tree=$(mktemp -d)
trap 'rm -rf "$tree" build' EXIT
pip install --quiet --no-deps --target "$tree" .
root=$PWD
cd "$tree"
mypy --config-file "$root/pyproject.toml" --cache-dir "$root/.mypy_cache" \
  acros acros_common langfir ./*.py "$root"/examples/*.py
lint-imports --config "$root/pyproject.toml" --no-cache
