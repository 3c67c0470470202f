# What `make test` leaves out: the kernels' tests on a GPU, others that need one, and the slow ones.
name: GPU tests

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gpu-tests:
    # A fork's code runs only when a maintainer adds this label, as in the gate's workflow.
    if: >-
      github.event_name != 'pull_request' ||
      (github.event.action == 'labeled' && github.event.label.name == 'gpu-approved') ||
      (github.event.action != 'labeled' &&
        github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: [self-hosted, "${{ 'gpu' }}"] # as an expression, linters take any label
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - run: make .venv/.installed-dev
      - name: Check for a GPU, as the tests would skip without one
        run: .venv/bin/python -c 'import torch; torch.zeros(1, device="cuda")'
      - run: .venv/bin/python -m pytest tests/flash
      - run: .venv/bin/python -m pytest -m 'gpu or thorough' --ignore tests/flash
