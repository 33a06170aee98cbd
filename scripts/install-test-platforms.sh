#!/usr/bin/env bash
# Installs, on Debian and as root, the real programs that the tests use as hosts, platforms and clients. It starts no service.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

packages=(iproute2 nftables openssh-client openssh-server openmpi-bin mpich munge slurmctld slurmd slurm-client sox)
packages+=(chromium praat fish zsh g++ buildah debootstrap)
python3 -c 'import ensurepip' 2>/dev/null || packages+=(python3 python3-venv)
if [ "$(dpkg-query --show --showformat='${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u)" != installed ]; then
  if [ ! -e /usr/sbin/policy-rc.d ]; then
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm /usr/sbin/policy-rc.d' EXIT
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi

from_conda_forge() {
  command -v micromamba >/dev/null || { echo "Error: conda-forge has ${*:2}. Install micromamba."; exit 1; }
  micromamba create --yes --quiet --prefix "$PWD/$1" --override-channels --channel conda-forge "${@:2}"
}

# Debian has neither SeaweedFS, the S3 server, nor Kubernetes' servers.
if [ ! -x .tools/bin/weed ] || [ ! -x .tools/bin/kube-apiserver ]; then
  rm -rf .tools
  from_conda_forge .tools seaweedfs etcd kubernetes-server kubernetes-client
fi

# The real clients of DeepSpeech and Coqui STT need Python 3.9, and two of them have one module name.
if [ ! -e .clients/installed ]; then
  python=$(ls "${PYENV_ROOT:-$HOME/.pyenv}"/versions/3.9*/bin/python 2>/dev/null | head -n 1) || true
  [ -n "$python" ] || { from_conda_forge .clients/python python=3.9; python=$PWD/.clients/python/bin/python; }
  for client in deepspeech==0.9.3 deepspeech-tflite==0.9.3 stt==1.4.0; do
    "$python" -m venv --clear ".clients/${client%%=*}"
    ".clients/${client%%=*}/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check "$client" numpy==1.26.4
  done
  touch .clients/installed
fi

# transformers is the reference for pretrained models, and the other two write corpora. PyTorch stays out of the product.
peers=(torch==2.13.0 transformers==5.27.1 peft lhotse==1.33.0 urllib3 webdataset==1.0.2) # lhotse needs urllib3
if [ "$(cat .clients/transformers/installed 2>/dev/null)" != "${peers[*]}" ]; then
  python3 -m venv --clear .clients/transformers
  .clients/transformers/bin/python -m pip install --quiet --no-compile --disable-pip-version-check "${peers[@]}"
  echo "${peers[*]}" >.clients/transformers/installed
fi
