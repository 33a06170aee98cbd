#!/usr/bin/env bash
# Installs, on Debian and as root, the real programs that the tests make hosts and platforms from. It starts no service.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

packages=(iproute2 nftables openssh-client openssh-server openmpi-bin mpich munge slurmctld slurmd slurm-client)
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

# SeaweedFS, the S3 server, is not in Debian.
if ! command -v weed >/dev/null && [ ! -x .tools/bin/weed ]; then
  command -v micromamba >/dev/null || { echo "Error: install micromamba, or put SeaweedFS's weed on the PATH."; exit 1; }
  micromamba create --yes --quiet --prefix "$PWD/.tools" --override-channels --channel conda-forge seaweedfs
fi
