#!/usr/bin/env bash
# Runs the core's tests under ASan and UBSan, and those of sessions and threads under TSan.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
fix_addresses "$0"

# build_and_test FOLDER TEST...
build_and_test() {
  local folder=$1
  shift
  compile "$folder" "${@/%/_test}"
  run_tests "$folder" --tests-regex "^($(tr ' ' '|' <<<"$*"))\$"
}

export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
configure "$root/build-asan" -DGRUVE_SANITIZE=address,undefined \
  -DGRUVE_BUILD_SERVICE=OFF -DGRUVE_BUILD_BENCHMARKS=OFF
build_and_test "$root/build-asan" tensor recurrent graph import

suppressions=$root/scripts/tsan_suppressions.txt
export TSAN_OPTIONS="halt_on_error=1:suppressions='$suppressions':${TSAN_OPTIONS:-}"
configure "$root/build-tsan" -DGRUVE_SANITIZE=thread -DGRUVE_BUILD_BENCHMARKS=OFF
build_and_test "$root/build-tsan" session
GTEST_FILTER='BorrowedThreads*:GruTeam*:CellTeam*' \
  build_and_test "$root/build-tsan" tensor recurrent
