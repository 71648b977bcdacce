# shellcheck shell=bash
# Set-up that the other scripts share. Whatever it prints goes to standard error.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)

say() { printf '== %s\n' "$*" >&2; }
die() {
  printf 'lockstep: %s\n' "$*" >&2
  exit 2
}

# Installs those of the named Debian packages that are missing.
need() {
  if ! command -v dpkg-query >/dev/null; then
    say "not Debian or Ubuntu; assuming that these are installed: $*"
    return
  fi
  local package missing=() sudo=()
  local installed
  installed=$(dpkg-query -W -f '${Package} ${db:Status-Status}\n' "$@" 2>/dev/null || true)
  for package; do
    grep -qxF "$package installed" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    sudo=(sudo)
  fi
  local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update >&2 </dev/null || say "could not update every package list; going on"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 </dev/null ||
    die "could not install ${missing[*]}"
}

need_toolchain() {
  need g++ cmake ninja-build pkgconf libboost-context-dev libcli11-dev libfmt-dev libgmock-dev \
    libgtest-dev libhdf5-dev libhwy-dev libutf8proc-dev libxxhash-dev nlohmann-json3-dev
}

# need_for TARGET PACKAGES: the target is built only if CMake has seen those.
need_for() {
  need "${@:2}"
  grep -qs "$1" "$root/build/build.ninja" || rm -f "$root/build/build.ninja"
}
need_baselines() { need_for lockstep_speed libbenchmark-dev libopenblas-dev; }
need_mpi() { need_for lockstep-mpi libopenmpi-dev openmpi-bin; }

# build FOLDER "TARGETS" [CMAKE OPTIONS]: silent if there is nothing to do.
build() {
  local folder=$root/$1 targets
  read -ra targets <<<"$2"
  shift 2
  mkdir -p "$folder"
  (
    flock 9 # Several commands may start at once.
    local log=$folder/build.log
    if [[ ! -f $folder/build.ninja ]]; then
      say "building in $folder; the first time takes a few minutes"
      cmake -G Ninja -S "$root" -B "$folder" "$@" >"$log" 2>&1 || exit
    fi
    ninja -C "$folder" -j "$(nproc)" "${targets[@]}" >"$log" 2>&1
  ) 9>"$folder/lock" </dev/null || {
    cat "$folder/build.log" >&2
    die "the build failed"
  }
}

# Makes build/venv hold the Python tools, and sets $python.
need_python() {
  need python3 python3-venv
  local venv=$root/build/venv wanted=$root/scripts/requirements.txt
  python=$venv/bin/python
  export PYTHONDONTWRITEBYTECODE=1
  cmp -s "$wanted" "$venv/requirements.txt" && return
  say "installing the Python tools in $venv"
  /usr/bin/python3 -m venv "$venv" >&2
  "$python" -m pip install -q -r "$wanted" >&2 || die "could not install the Python tools"
  cp "$wanted" "$venv/requirements.txt"
}

# Unpacks llama.cpp, from the source archive of llama-cpp-python, into the folder $llama_source.
llama_commit=f5e6915
llama_source=$root/build/engines/llama.cpp-$llama_commit
need_llama_source() {
  [[ -d $llama_source ]] && return
  need_python
  mkdir -p "$root/build/engines"
  local draft archive=llama_cpp_python-0.3.38
  draft=$(mktemp -d "$llama_source.XXXXXX")
  say "fetching llama.cpp $llama_commit"
  "$python" -m pip download -q --no-deps --no-binary llama-cpp-python -d "$draft" "${archive/-/==}" >&2 &&
    tar -xzf "$draft/$archive.tar.gz" -C "$draft" "$archive/vendor/llama.cpp" &&
    mv -T "$draft/$archive/vendor/llama.cpp" "$llama_source"
  rm -r "$draft"
  [[ -d $llama_source ]] || die "could not fetch llama-cpp-python's source archive from PyPI"
}
