#!/usr/bin/env bash
# Makes .venv in the checkout and installs ps-trainer there, with the lm, onnx and parquet extras and any that are named. Quick when that is already done.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
exec >&2 # standard output is left to the command that follows

extras="lm onnx parquet $*"
if [ -e /proc/driver/nvidia/version ] || nvidia-smi -L >/dev/null 2>&1; then
  extras="$extras gpu"
fi

# A stamp is written after each finished install, so one that was cut short, moved or outdated is done again.
wanted="$root $(cksum <"$root/setup.cfg")"
is_installed() {
  for part in base $extras; do
    [ "$(cat "$venv/.installed-$part" 2>/dev/null)" = "$wanted" ] || return 1
  done
  [ -x "$venv/bin/python" ]
}
is_installed && exit 0

if command -v flock >/dev/null; then
  exec 9>"$root/.venv.lock"
  flock --wait 3600 9 || { echo "Error: another install into $venv has not finished in an hour."; exit 1; }
  is_installed && exit 0
fi

python=
for candidate in ${PYTHON:+"$PYTHON"} python3 python3.13 python3.12 python3.11; do
  if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
    python=$candidate
    break
  fi
done
[ -n "$python" ] || { echo "Error: ps-trainer needs Python 3.11 or later. Install it, or name it in PYTHON."; exit 1; }

echo "Installing ps-trainer in $venv. This takes a few minutes, once."
if [ ! -e "$venv/.installed-base" ] || ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
  "$python" -m venv --clear "$venv" ||
    { echo "Error: $python cannot make $venv. On Debian and Ubuntu, install python3-venv."; exit 1; }
fi
list=$(echo $extras | tr ' ' ,)
if ! (cd "$root" && "$venv/bin/python" -m pip install --editable ".[$list]") >"$venv/install.log" 2>&1; then
  tail -n 15 "$venv/install.log"
  echo "Error: the install failed. Its whole log is $venv/install.log."
  echo "Run the same command to try again. If TensorFlow has no build for $python, name another in PYTHON."
  exit 1
fi
for part in base $extras; do
  echo "$wanted" >"$venv/.installed-$part"
done
