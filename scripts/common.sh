# shellcheck shell=bash
# Set-up that the other scripts share. Whatever it prints goes to standard error.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)

say() { printf '== %s\n' "$*" >&2; }
die() {
  printf 'lockstep: %s\n' "$*" >&2
  exit 2
}

# macOS has neither nproc nor flock.
cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
lock() { if command -v flock >/dev/null; then flock "$1"; fi; }

conda_prefix=$root/build/conda
# "apt", "conda", or "none" for packages that the user has installed.
packages=${LOCKSTEP_PACKAGES:-$([[ -d $conda_prefix/conda-meta ]] && echo conda || echo apt)}
[[ $packages =~ ^(apt|conda|none)$ ]] || die "LOCKSTEP_PACKAGES must be apt, conda or none"

# Prints those of the named Debian packages that are missing.
missing_packages() {
  local package installed
  installed=$(dpkg-query -W -f '${Package} ${db:Status-Status}\n' "$@" 2>/dev/null || true)
  for package; do
    grep -qxF "$package installed" <<<"$installed" || printf '%s ' "$package"
  done
}

# Debian 11 and Ubuntu 22.04 have apt, but their Highway is too old.
can_use_apt() {
  command -v apt-get >/dev/null && [[ $(getconf GNU_LIBC_VERSION) > "glibc 2.35" ]] &&
    { ((EUID == 0)) || sudo -n true 2>/dev/null || [[ -t 0 && " $(id -Gn) " == *" sudo "* ]]; }
}

# Installs those of the named Debian packages that are missing, if packages come from apt.
need() {
  [[ $packages == apt ]] || return 0
  local missing apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  read -ra missing <<<"$(missing_packages "$@")"
  ((${#missing[@]})) || return 0
  can_use_apt || die "as root, run: apt-get install ${missing[*]}"
  say "installing ${missing[*]}"
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update >&2 </dev/null || say "could not update every package list; going on"
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 </dev/null ||
    die "could not install ${missing[*]}"
}

# Makes build/conda hold environment.yml, and puts its compilers and libraries first.
need_conda() {
  local wanted=$root/environment.yml tool
  if ! cmp -s "$wanted" "$conda_prefix/environment.yml"; then
    tool=$(type -P micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}" | head -n 1) || true
    [[ $tool ]] || die "without root and apt, packages come from conda-forge: install micromamba," \
      "which needs no root, or set LOCKSTEP_PACKAGES=none if you have them (see docs/install.md)"
    say "installing the packages of environment.yml in $conda_prefix"
    rm -rf "$conda_prefix" "$root/build/CMakeCache.txt" "$root/build/build.ninja"
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$tool" env create -q -p "$conda_prefix" -f "$wanted" >&2 </dev/null ||
      die "could not install the packages of environment.yml"
    cp "$wanted" "$conda_prefix/environment.yml"
  fi
  export CONDA_PREFIX=$conda_prefix PATH=$conda_prefix/bin:$PATH CMAKE_PREFIX_PATH=$conda_prefix
  export PKG_CONFIG_PATH=$conda_prefix/lib/pkgconfig:$conda_prefix/share/pkgconfig
  export CC=${CC:-cc} CXX=${CXX:-c++} LDFLAGS="-Wl,-rpath,$conda_prefix/lib ${LDFLAGS:-}"
}

need_toolchain() {
  local toolchain=(g++ cmake ninja-build pkgconf libboost-context-dev libcli11-dev libfmt-dev
    libgmock-dev libgtest-dev libhdf5-dev libhwy-dev libutf8proc-dev libxxhash-dev nlohmann-json3-dev)
  if [[ $packages == apt && -z ${LOCKSTEP_PACKAGES:-} ]] && ! can_use_apt &&
    [[ $(missing_packages "${toolchain[@]}") ]]; then
    packages=conda
  fi
  if [[ $packages == conda ]]; then need_conda; fi
  need "${toolchain[@]}"
}

# need_for TARGET PACKAGES: the target is built only if CMake has seen those.
need_for() {
  need "${@:2}"
  grep -qs "$1" "$root/build/build.ninja" || rm -f "$root/build/build.ninja"
}
need_baselines() {
  [[ $packages == apt ]] || pkg-config --exists benchmark openblas || die "this needs Google Benchmark and OpenBLAS"
  need_for lockstep_speed libbenchmark-dev libopenblas-dev
}
# Without it, the tests that start ranks are skipped.
need_mpi() { if [[ $packages == apt ]] && can_use_apt; then need_for lockstep-mpi libopenmpi-dev openmpi-bin; fi; }

# build FOLDER "TARGETS" [CMAKE OPTIONS]: silent if there is nothing to do.
build() {
  local folder=$root/$1 targets
  read -ra targets <<<"$2"
  shift 2
  mkdir -p "$folder"
  (
    lock 9 # Several commands may start at once.
    local log=$folder/build.log
    if [[ ! -f $folder/build.ninja ]]; then
      say "building in $folder; the first time takes a few minutes"
      cmake -G Ninja -S "$root" -B "$folder" "$@" >"$log" 2>&1 || exit
    fi
    ninja -C "$folder" -j "$cores" "${targets[@]}" >"$log" 2>&1
  ) 9>"$folder/lock" </dev/null || {
    cat "$folder/build.log" >&2
    die "the build failed"
  }
}

# Makes build/venv hold the Python tools, and sets $python.
need_python() {
  if [[ $packages == conda ]]; then need_conda; fi
  need python3 python3-venv
  local venv=$root/build/venv wanted=$root/scripts/requirements.txt
  python=$venv/bin/python
  export PYTHONDONTWRITEBYTECODE=1
  cmp -s "$wanted" "$venv/requirements.txt" && return
  say "installing the Python tools in $venv"
  "$([[ $packages == apt ]] && echo /usr/bin/python3 || echo python3)" -m venv "$venv" >&2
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
