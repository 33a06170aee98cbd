#!/usr/bin/env bash
# ./run-cluster.sh [P:W:G] [OPTIONS]: train on this host with P ps tasks and W workers of G GPUs each.
# With no data given, it runs the demo. --help lists the options.
set -euo pipefail
root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
"$root/scripts/set-up-venv.sh"
exec "$root/.venv/bin/ps-trainer" launch "$@"
