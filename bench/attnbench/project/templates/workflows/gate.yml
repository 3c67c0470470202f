# Gates each pull request. Make the `verdict` job the required check.
name: attnbench gate

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]

permissions: {}

concurrency:
  group: attnbench-gate-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  measure:
    # A fork's code runs only when a maintainer adds this label: anew after each push.
    # A fork can edit this file, so also require approval for all external contributors,
    # under Settings > Actions > General.
    if: >-
      github.event.pull_request.head.repo.full_name == github.repository ||
      (github.event.action == 'labeled' && github.event.label.name == 'gpu-approved')
    runs-on: [self-hosted, "${{ vars.ATTNBENCH_RUNNER || 'gpu' }}"]
    timeout-minutes: 45
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2] # count up to the number of GPU runners
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          path: change
          fetch-depth: 0
          persist-credentials: false
      - name: Install the base's harness
        working-directory: base
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r .github/attnbench.txt
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - name: Measure
        working-directory: change
        continue-on-error: true # `verdict` decides, from all the shards
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
          SAVED: ${{ runner.temp }}/shard.json
        run: attnbench gate --base "$BASE" --head HEAD --device cuda --shard "$SHARD" --save "$SAVED"
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: ${{ runner.temp }}/shard.json
          if-no-files-found: error
          overwrite: true

  verdict:
    needs: measure
    if: always() # GitHub counts a skipped check as passed
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r .github/attnbench.txt && mkdir "$RUNNER_TEMP/shards"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: ${{ runner.temp }}/shards
      - name: Decide
        env:
          GITHUB_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: attnbench gate --replay "$RUNNER_TEMP/shards" --comment "$NUMBER"
