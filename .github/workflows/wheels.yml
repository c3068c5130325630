name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        python: ["3.10", "3.11", "3.12", "3.13"]
        include:
          # A wheel runs on no older a glibc than the one that built it.
          - { runner: ubuntu-24.04, image: quay.io/pypa/manylinux_2_28_x86_64 }
          - { runner: ubuntu-24.04-arm, image: quay.io/pypa/manylinux_2_28_aarch64 }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.image }}
    timeout-minutes: 45
    env:
      PYTHON: ${{ matrix.image && format('python{0}', matrix.python) || 'python' }}
      VOXELOPS_CPU_ONLY: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        if: ${{ !matrix.image }}
        with:
          python-version: ${{ matrix.python }}
      - name: Build it
        run: |
          "$PYTHON" -m pip install --requirement build_tools/wheel.txt
          "$PYTHON" -m build_tools.wheel
      - name: Run it beside torch
        run: |
          "$PYTHON" -m pip install --extra-index-url https://download.pytorch.org/whl/cpu dist/*.whl
          "$PYTHON" -I tests/smoke.py
          "$PYTHON" -I -m voxelops check
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}-${{ matrix.python }}
          path: dist/*.whl

  release:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build --sdist
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Check that the tag is the version
        run: test -f "dist/voxelops3d-${GITHUB_REF_NAME#v}.tar.gz"
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
