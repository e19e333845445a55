name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The node tier runs a kubelet in namespaces of its own, which takes root on Debian.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$PWD"
          rustup component add clippy rustfmt
          tests/scripts/debian-packages python3-pip python3-venv
      - run: .ci/run
