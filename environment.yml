# What the build needs, from conda-forge. scripts/lockstep and scripts/test use it where they
# cannot use apt.
name: lockstep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake >=3.22
  - ninja
  - pkg-config
  - cli11
  - fmt
  - gmock
  - gtest
  - hdf5=*=nompi*
  - libboost-devel
  - libhwy >=1.0.3
  - libutf8proc
  - nlohmann_json
  - xxhash
  - zlib
  - python >=3.11,<3.14
