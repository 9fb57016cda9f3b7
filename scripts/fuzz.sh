#!/usr/bin/env bash
# Runs one libFuzzer target, or each in turn. Arguments after the seconds go to libFuzzer.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
fix_addresses "$0" "$@"
shopt -s nullglob

all=(onnx safetensors npz pt pickle keras h5 config npy csv native triton web record)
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
  for file in {"$root"/../shared/{,field-}cases,"$generated"}/*/model.{json,onnx.data}; do
    (cd "$(dirname "$file")" && cmake -E tar cf "$folder/seeds/$count.zip" --format=zip model.*)
    count=$((count + 1))
  done
}

# Unpacks the pickle of each file that torch.save wrote. A file of the older format starts with its own.
unpack_pickles() {
  local file target
  for file in "$root"/tests/import/torch_files/*.{pt,pth,ckpt}; do
    target=$folder/seeds/$(basename "$file")
    mkdir -p "$target"
    (cd "$target" && cmake -E tar xf "$file" &>/dev/null) || cp "$file" "$target/data.pkl"
  done
}

# seeds TARGET lists the files to start from, which are read in place.
seeds() {
  local place names=(-name "*.$1") places=("$root/examples" "$root/tests/import")
  for place in "$root/../shared" "$generated"; do
    if [[ -d $place ]]; then places+=("$place/"); fi
  done
  case $1 in
    config)
      zip_model_folders
      names=(-name "*.zip") places=("$folder/seeds")
      ;;
    pickle)
      unpack_pickles
      names=(-name data.pkl) places=("$folder/seeds")
      ;;
    pt) names+=(-o -name "*.pth" -o -name "*.ckpt") ;;
  esac
  find "${places[@]}" -type f "(" "${names[@]}" ")" -size "-${max_bytes}c"
}

# The readers are built without the service, which takes most of the time.
service_targets='native|triton|web|record'
service=OFF
if [[ ${targets[*]} =~ $service_targets ]]; then service=ON; fi

need_packages fuzz
configure "$folder" -DCMAKE_C_COMPILER=clang-14 -DCMAKE_CXX_COMPILER=clang++-14 \
  -DGRUVE_SANITIZE=address,undefined,fuzzer-no-link -DGRUVE_WERROR=OFF \
  "-DGRUVE_BUILD_SERVICE=$service" -DGRUVE_BUILD_BENCHMARKS=OFF
compile "$folder" gruve-fuzz

export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS:-}
export TMPDIR=$folder/tmp
TIMEFORMAT="dev: it ran for %0R s, with %0U s of user and %0S s of system CPU time"
for target in "${targets[@]}"; do
  mkdir -p "$TMPDIR" "$folder/corpus/$target" "$folder/findings"
  options=()
  if [[ $target =~ $service_targets ]]; then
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
