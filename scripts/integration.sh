#!/usr/bin/env bash
# Runs the pytest folders that use gruve from outside: stock clients, the Python client, the manual's
# examples, deployment files and installs. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

# Programs that Debian lacks. Without them, their tests skip.
need_conda_programs() {
  local wanted=$root/scripts/requirements/conda.txt prefix=$root/.venv-conda
  PATH=$PATH:$prefix/bin
  if cmp -s "$wanted" "$prefix/installed.txt"; then return; fi
  if ! command -v micromamba >/dev/null; then
    say "micromamba is missing, so tests that need these will skip: $(xargs <"$wanted")"
    return
  fi
  say "installing from conda-forge into ${prefix##*/}: $(xargs <"$wanted")"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    --file "$wanted" </dev/null >&2
  cp "$wanted" "$prefix/installed.txt"
}

need_packages tools
need_conda_programs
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
