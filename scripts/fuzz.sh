#!/usr/bin/env bash
# Runs one libFuzzer target, or each in turn. Arguments after the seconds go to libFuzzer.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
fix_addresses "$0" "$@"
shopt -s nullglob

all=(onnx safetensors npz keras h5 config npy csv native triton record)
targets=("${1:-all}")
seconds=${2:-600}
[[ " all ${all[*]} " == *" ${targets[0]} "* ]] ||
  fail "unknown target \"${targets[0]}\", expected all or one of: ${all[*]}"
[[ $seconds =~ ^[1-9][0-9]*$ ]] || fail "\"$seconds\" is not a number of seconds"
if [[ ${targets[0]} == all ]]; then targets=("${all[@]}"); fi

folder=$root/build-fuzz
max_bytes=131072
generated=${GRUVE_MODEL_CACHE:-$root/build/frameworks}

# Zips each model that has a model.json or a data file with them.
zip_model_folders() {
  local file count=0
  mkdir -p "$folder/seeds"
  for file in {"$root"/../shared/cases,"$generated"}/*/model.{json,onnx.data}; do
    (cd "$(dirname "$file")" && cmake -E tar cf "$folder/seeds/$count.zip" --format=zip model.*)
    count=$((count + 1))
  done
}

# seeds TARGET lists the files to start from, which are read in place.
seeds() {
  local place pattern="*.$1" places=("$root/examples")
  for place in "$root/../shared" "$generated"; do
    if [[ -d $place ]]; then places+=("$place/"); fi
  done
  if [[ $1 == config ]]; then
    zip_model_folders
    pattern="*.zip" places=("$folder/seeds")
  fi
  find "${places[@]}" -name "$pattern" -size "-${max_bytes}c"
}

need_packages fuzz
configure "$folder" -DCMAKE_C_COMPILER=clang-14 -DCMAKE_CXX_COMPILER=clang++-14 \
  -DGRUVE_SANITIZE=address,undefined,fuzzer-no-link -DGRUVE_WERROR=OFF \
  -DGRUVE_BUILD_SERVICE=ON -DGRUVE_BUILD_BENCHMARKS=OFF
compile "$folder" gruve-fuzz

export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
export TMPDIR=$folder/tmp
TIMEFORMAT="dev: it ran for %0R s, with %0U s of user and %0S s of system CPU time"
for target in "${targets[@]}"; do
  mkdir -p "$TMPDIR" "$folder/corpus/$target" "$folder/findings"
  options=()
  if [[ $target =~ ^(native|triton|record)$ ]]; then
    # These make their own seeds, and the server's log would drown libFuzzer's.
    options=(-close_fd_mask=2)
  else
    seeds "$target" | paste -sd, | tr -d '\n' >"$folder/$target.seeds"
    if [[ -s $folder/$target.seeds ]]; then options=("-seed_inputs=@$folder/$target.seeds"); fi
  fi
  say "fuzzing $target for $seconds s"
  # The memory limit is above the 2 GiB that one request may use.
  time "$folder/bin/gruve-fuzz" "--target=$target" "$folder/corpus/$target" "${options[@]}" \
    "-max_total_time=$seconds" "-max_len=$max_bytes" -timeout=60 -rss_limit_mb=4096 \
    "-artifact_prefix=$folder/findings/$target-" -print_final_stats=1 "${@:3}"
done
