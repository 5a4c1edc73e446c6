# Sourced by the other scripts: make .venv if it is missing, install the project in it, and activate it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

install_project() {  # $1: extras, such as "[test]"
  [ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
  source .venv/bin/activate
  local stamp=".venv/installed$1"
  if ! cmp -s setup.py "$stamp"; then
    python -c "import torch" 2>/dev/null || pip install "${TORCH:-torch==2.13.0}"
    pip install -e ".$1"
    cp setup.py "$stamp"
  fi
}
