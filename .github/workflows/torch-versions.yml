# The kernel's tests on each release of torch, with the triton that it brings. They need no GPU.
name: Versions of torch

on:
  pull_request:
    paths: [kernels/**, tests/flash/**, Makefile, pyproject.toml, .github/workflows/torch-*]
  push:
    branches: [main]
    paths: [kernels/**, tests/flash/**, Makefile, pyproject.toml, .github/workflows/torch-*]
  schedule:
    - cron: "17 4 * * 1" # a new release can break the kernel with no commit of ours
  workflow_dispatch:

permissions:
  contents: read

jobs:
  pair:
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.11", "2.12", "2.13", "2.14", "2.15", newest]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make pair TORCH="$TORCH"
        env:
          TORCH: ${{ matrix.torch }}
