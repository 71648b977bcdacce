# Runs the linters and the tests, as .ci/run does on any fresh machine.
name: ci
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/lockstep golden verify
      - run: scripts/lockstep check
      - run: scripts/lockstep check --engine "build/lockstep worker"
