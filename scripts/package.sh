#!/usr/bin/env bash
# Builds the Debian packages and the Python client's wheel into build/packages.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need_packages package
need_venv
build gruve-server gruve
cpack --config "$root/build/CPackConfig.cmake" >&2
"$venv/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$root/build/packages" \
  "$root/client/python" >&2
ls "$root"/build/packages/*.{deb,whl}
