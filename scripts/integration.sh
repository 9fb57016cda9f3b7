#!/usr/bin/env bash
# Runs the pytest folders that use gruve from outside: stock clients, the Python client, the manual's
# examples, deployment files and installs. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

need_packages tools
# Without these programs, their tests skip.
need_conda conda
PATH=$PATH:$root/.venv-conda/bin
if [[ $(uname -m) == x86_64 ]]; then
  need_triton perf-analyzer
  PATH=$PATH:$root/.venv-triton/bin
fi
# tritonclient holds protobuf below the version that the frameworks need.
venv=$root/.venv-clients
need_python stock --no-deps
need_python python
need_python pipecat --no-deps
need_python web --no-deps
build all
build_wheel

folders=(tests/{audio,deploy,docs,install,operations,python,stock,web})
exec "$venv/bin/python" -m pytest -rfEs --override-ini "testpaths=${folders[*]}" "$@"
