#!/usr/bin/env bash
# Builds the Debian packages, the wheel with the engine and that of the client into build/packages.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need_packages package
build gruve-server gruve
cpack --config "$root/build/CPackConfig.cmake" >&2
build_wheel
"$root/scripts/bundle_wheel.sh" "$root"/build-wheel/dist/*.whl "$root/build/packages"
"$venv/bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$root/build/packages" \
  "$root/client/python" >&2
ls "$root"/build/packages/*.{deb,whl}
