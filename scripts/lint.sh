#!/usr/bin/env bash
# Runs the named linters, or all of them, and goes on after a failure so that one run shows all.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"

# on_files PATTERN COMMAND... runs COMMAND on the project's files that match, new ones included.
on_files() {
  local file
  git ls-files --cached --others --exclude-standard | grep -E "$1" |
    while read -r file; do
      if [[ -f $file ]]; then echo "$file"; fi
    done | xargs --delimiter '\n' "${@:2}"
}

# Most of clang-tidy's time goes on library headers, which a unity file reads once for all its
# sources. Units made only of generated code are left out.
translation_units() {
  local unit
  jq --raw-output '[.[].file] | unique[]' build-lint/compile_commands.json | while read -r unit; do
    if [[ $unit == */Unity/* ]]; then
      awk '/^#include/ && !/\.pb\.cc"/ { found = 1 } END { exit !found }' "$unit" || continue
    fi
    if [[ $unit != *.pb.cc ]]; then echo "$unit"; fi
  done
}

lint_clang-format() { on_files '\.(cc|h)$' clang-format-14 --dry-run --Werror; }

lint_ruff() {
  need_python lint
  "$venv/bin/ruff" check --quiet
  "$venv/bin/ruff" format --quiet --diff
}

lint_mypy() {
  need_python lint
  "$venv/bin/mypy" --no-error-summary .
}

lint_shellcheck() { on_files '\.sh$|^dev$|^\.ci/run$' shellcheck --external-sources; }

lint_clang-tidy() {
  local generated
  # It has a folder of its own, so that it can run beside a build.
  configure build-lint
  mapfile -t generated < <(ninja -C build-lint -t targets all | grep -o '^[^/].*\.pb\.h\b')
  compile build-lint "${generated[@]}"
  translation_units |
    xargs --delimiter '\n' --max-args 1 --max-procs "$(job_count)" \
      clang-tidy-14 -p build-lint --config-file .clang-tidy --quiet 2>&1 |
    sed -E '/^[0-9]+ warnings? generated\.$/d'
}

all=(clang-format ruff mypy shellcheck clang-tidy)
(($# > 0)) || set -- "${all[@]}"
for linter; do
  declare -F "lint_$linter" >/dev/null || fail "unknown linter \"$linter\", expected: ${all[*]}"
done

need_packages lint
failed=()
for linter; do
  say "$linter"
  # Inside a condition, bash would ignore `set -e` for the whole function.
  set +e
  (
    set -e
    "lint_$linter"
  )
  status=$?
  set -e
  ((status == 0)) || failed+=("$linter")
done
((${#failed[@]} == 0)) || fail "failed: ${failed[*]}"
