name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

env:
  # No runner has a card, and PyPI's torch for Linux brings gigabytes of CUDA.
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  everything:
    runs-on: ubuntu-22.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room for the simulator's torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install nvcc
        run: |
          curl -fsSL -o "$RUNNER_TEMP/keyring.deb" \
            https://developer.download.nvidia.com/compute/cuda/repos/ubuntu2204/x86_64/cuda-keyring_1.1-1_all.deb
          sudo dpkg -i "$RUNNER_TEMP/keyring.deb"
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends cuda-nvcc-13-0 cuda-cudart-dev-13-0 cuda-cccl-13-0
          echo /usr/local/cuda-13.0/bin >> "$GITHUB_PATH"
      - run: .ci/run

  torch:
    strategy:
      fail-fast: false
      matrix:
        include:
          # The oldest torch neither compiles nor exports the ops.
          - { python: "3.10", torch: "2.5.1", folder: tests/ops, only: not compile and not export }
          - { python: "3.13", torch: "2.*", folder: tests }
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      TORCH_VERSION: ${{ matrix.torch }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: ./run test ${{ matrix.folder }} -k "${{ matrix.only }}"
      - run: .venv/bin/python -m voxelops check
