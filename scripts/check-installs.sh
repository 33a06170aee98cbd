#!/usr/bin/env bash
# scripts/check-installs.sh PYTHON...: with each, install the last commit in a new environment and run the demo in an
# empty folder. The first installs from the git URL, and the others from a wheel.
set -euo pipefail
[ $# -gt 0 ] || { echo "Usage: $0 PYTHON..., such as python3.11 python3.12 python3.13"; exit 2; }
source="git+file://$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for python in "$@"; do
  rm -rf "$work/venv" "$work/empty"
  "$python" -m venv "$work/venv"
  "$work/venv/bin/pip" install --quiet --disable-pip-version-check "$source"
  mkdir "$work/empty"
  (
    cd "$work/empty"
    export PATH=$work/venv/bin:$PATH XDG_CACHE_HOME=$work/empty/cache
    ps-trainer demo --checkpoint_dir run | tail -n 2
    ps-trainer report run
    ps-trainer launch gigabit-lab --config an4 --train_files train.csv --checkpoint_dir run >/dev/null
    echo "$(ps-trainer --version) works on $(python --version), from ${source##*/}"
  )
  if [[ $source == git+* ]]; then
    "$work/venv/bin/pip" wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$work" "$source"
    source=$(echo "$work"/*.whl)
  fi
done
