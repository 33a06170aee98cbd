#!/usr/bin/env bash
# ./run-tests.sh [PYTEST OPTIONS]: run the tests, three at a time. --slow adds the full matrix.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")"
scripts/set-up-venv.sh dev
# The tests start hundreds of processes, and under PYTHONDONTWRITEBYTECODE each would compile the package anew.
.venv/bin/python -m compileall -q ps_trainer
exec .venv/bin/python -m pytest --numprocesses=3 --dist=loadgroup "$@"
