name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # The system that .ci/run takes its packages from, with nvcc and micromamba added below.
    container: debian:bookworm
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install --yes bzip2 ca-certificates curl git make python3
      - name: Install nvcc
        run: |
          curl --fail --remote-name \
            https://developer.download.nvidia.com/compute/cuda/repos/debian12/x86_64/cuda-keyring_1.1-1_all.deb
          dpkg --install cuda-keyring_1.1-1_all.deb
          apt-get update && apt-get install --yes cuda-nvcc-13-0
          echo /usr/local/cuda-13.0/bin >>"$GITHUB_PATH"
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the releases' own files are taken from the history
      - run: git config --global safe.directory '*'
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run
