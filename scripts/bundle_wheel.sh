#!/usr/bin/env bash
# usage: bundle_wheel.sh WHEEL FOLDER
# Writes into FOLDER a wheel that also holds the libraries that WHEEL needs, and their licences.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
PATH=$venv/bin:$PATH

# Code of these is compiled into the programs, so no shared library shows it.
static_packages=("$(dpkg-query --search /usr/include/boost/version.hpp | cut --delimiter : --fields 1)"
  libcli11-dev libhdf5-dev nlohmann-json3-dev)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
auditwheel repair --zip-compression-level 0 --wheel-dir "$work" "$1" 2>"$work/log" ||
  fail "auditwheel failed: $(cat "$work/log")"
wheel unpack --dest "$work/unpacked" "$work"/*.whl >/dev/null
contents=$(echo "$work"/unpacked/*)
licences=$(echo "$contents"/*.dist-info)/licenses
mkdir -p "$licences"

# auditwheel renames libNAME.so.1 to libNAME-HASH.so.1.
bundled_packages() {
  basename --multiple "$contents"/gruve.libs/* | sed -E 's|^(.*)-[0-9a-f]{8}\.|*/\1.|' |
    xargs dpkg-query --search | cut --delimiter : --fields 1
}

for package in $(bundled_packages) "${static_packages[@]}"; do
  version=$(dpkg-query --show --showformat '${Version}' "$package")
  cp "/usr/share/doc/$package/copyright" "$licences/${package}_${version#*:}.txt"
done
cp "$venv"/lib/python*/site-packages/nanobind-*.dist-info/licenses/LICENSE "$licences/nanobind.txt"
# Debian's files refer to these for the text of the usual licences.
cp --recursive --dereference /usr/share/common-licenses "$licences"

mkdir -p "$2"
wheel pack --dest-dir "$2" "$contents" >/dev/null
