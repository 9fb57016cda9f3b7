# shellcheck shell=bash
# Installing and building, for ./dev and the scripts beside this one. All of it reports on stderr
# and leaves stdin unread, because both stdout and stdin belong to the program that runs next.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
venv=$root/.venv
# Lets the wheel's build folder use what was compiled in another one.
export CCACHE_BASEDIR=$root

say() { echo "dev: $*" >&2; }

fail() {
  say "$@"
  exit 1
}

# need_packages GROUP... installs what is missing of these groups in packages.txt.
need_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    say "not a Debian system: install the equivalents of \"$*\" in scripts/packages.txt yourself"
    return
  fi
  while read -r package; do
    dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null |
      grep -qx installed || missing+=("$package")
  done < <(awk -v groups=" $* " 'index(groups, " " $1 " ") { for (i = 2; i <= NF; i++) print $i }' \
    "$root/scripts/packages.txt")
  ((${#missing[@]} > 0)) || return 0

  if ((EUID != 0)); then
    command -v sudo >/dev/null ||
      fail "sudo is missing; as root, run: apt-get update && apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing Debian packages: ${missing[*]}"
  # One unreachable source fails the update, although the others may have all that is needed.
  "${as_root[@]}" apt-get update -qq </dev/null >&2 || say "apt-get update failed; trying anyway"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" </dev/null >&2
}

need_venv() {
  need_packages python
  # Debian's own Python comes first, since the pinned versions are chosen for it.
  [[ -x $venv/bin/pip ]] || PATH=/usr/bin:$PATH python3 -m venv "$venv" >&2
}

# need_python NAME [PIP OPTION...] installs requirements/NAME.txt into $venv, unless it is there.
need_python() {
  local wanted=$root/scripts/requirements/$1.txt installed=$venv/installed-$1.txt
  if cmp -s "$wanted" "$installed"; then return; fi
  need_venv
  say "installing Python packages into ${venv##*/}: $(grep -v '^#' "$wanted" | xargs)"
  "$venv/bin/python" -m pip install --quiet --requirement "$wanted" "${@:2}" </dev/null >&2
  cp "$wanted" "$installed"
}

# need_torch NAME installs a list that adds to torch.txt.
need_torch() {
  need_python torch --no-deps --no-compile
  need_python "$1" --no-deps --no-compile
}

# need_triton NAME installs a list of NVIDIA's programs, whose versions clash with the others'.
need_triton() {
  need_packages triton
  venv=$root/.venv-triton need_python "$1" --no-deps
}

# need_conda NAME installs requirements/NAME.txt, which Debian lacks, into .venv-NAME if it can.
need_conda() {
  local wanted=$root/scripts/requirements/$1.txt prefix=$root/.venv-$1
  if cmp -s "$wanted" "$prefix/installed.txt"; then return; fi
  if ! command -v micromamba >/dev/null; then
    say "micromamba is missing, so whatever needs these is skipped: $(xargs <"$wanted")"
    return
  fi
  say "installing from conda-forge into ${prefix##*/}: $(xargs <"$wanted")"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    --file "$wanted" </dev/null >&2
  cp "$wanted" "$prefix/installed.txt"
}

# One job a core, as far as each can have 2 GiB. A container's limits count.
job_count() {
  if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
    echo "$CMAKE_BUILD_PARALLEL_LEVEL"
    return
  fi
  local jobs bytes limit quota period
  jobs=$(nproc)
  bytes=$(($(getconf _PHYS_PAGES) * $(getconf PAGE_SIZE)))
  if read -r quota period 2>/dev/null </sys/fs/cgroup/cpu.max && [[ $quota != max ]]; then
    jobs=$((quota < jobs * period ? (quota + period - 1) / period : jobs))
  fi
  if read -r limit 2>/dev/null </sys/fs/cgroup/memory.max && [[ $limit != max ]]; then
    bytes=$((limit < bytes ? limit : bytes))
  fi
  local fitting=$(((bytes + 2 ** 29) / 2 ** 31))
  echo $((fitting < 1 ? 1 : fitting < jobs ? fitting : jobs))
}

# fix_addresses COMMAND... starts the script again without address randomisation, where that is
# allowed. Debian's sanitizers crash at start-up if the kernel randomises more than 28 bits.
fix_addresses() {
  if [[ -z ${GRUVE_FIXED_ADDRESSES:-} ]] && setarch --addr-no-randomize true 2>/dev/null; then
    GRUVE_FIXED_ADDRESSES=1 exec setarch --addr-no-randomize "$@"
  fi
}

# configure FOLDER [CMAKE OPTION...]
configure() {
  need_packages build test
  cmake -S "$root" -B "$1" -G Ninja --log-level=WARNING \
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16 \
    ${GRUVE_WERROR:+"-DGRUVE_WERROR=$GRUVE_WERROR"} "${@:2}" </dev/null >&2
}

# compile FOLDER [TARGET...]
compile() { ninja -C "$1" -j "$(job_count)" "${@:2}" </dev/null >&2; }

# build [TARGET...]
build() {
  configure "$root/build"
  compile "$root/build" "$@"
}

# Builds the wheel into build-wheel/dist, as pip does for a git URL, and lets the package in
# client/python/src use its engine.
build_wheel() {
  local venv=$root/.venv folder=$root/build-wheel
  need_packages build wheel
  need_python wheel
  rm -rf "$folder/dist"
  say "building the Python wheel"
  # Python names the compiler in another way than CMake does, and ccache would then find nothing.
  CXX=${CXX:-c++} CMAKE_BUILD_PARALLEL_LEVEL=$(job_count) "$venv/bin/python" -m pip wheel --quiet --no-deps \
    --no-build-isolation --config-settings "build-dir=$folder" --wheel-dir "$folder/dist" "$root" \
    </dev/null >&2
  ln -sf "$folder"/bin/_engine.*.so "$root/client/python/src/gruve/_engine.so"
  cp "$folder/client/python/engine/gruve.binpb" "$root/client/python/src/gruve"
}

# run_tests FOLDER [CTEST OPTION...]
run_tests() {
  ctest --test-dir "$1" --parallel "$(job_count)" --output-on-failure --no-tests=error "${@:2}"
}
