# Measures each merge, keeps the records on the branch `attnbench-results`, and publishes the
# dashboard. Under Settings > Pages, set the source to GitHub Actions.
name: attnbench history

on:
  push:
    branches: [main, master]
  workflow_dispatch:
  workflow_call:
    inputs:
      sweeps:
        description: Names, files or folders. By default, all at the top of the configs folder.
        type: string
        default: ""

permissions: {}

jobs:
  measure:
    runs-on: [self-hosted, "${{ vars.ATTNBENCH_RUNNER || 'gpu' }}"]
    timeout-minutes: 240
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2] # count up to the number of GPU runners
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Install
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r .github/attnbench.txt
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - name: Measure
        env:
          ATTNBENCH_SWEEPS: ${{ inputs.sweeps }}
          ATTNBENCH_SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: asv run --machine ci
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }} # a case that fails is a result too
        with:
          name: records-${{ matrix.shard }}
          path: reports/results/*/records/*.jsonl
          overwrite: true

  store:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    concurrency: attnbench-results
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/download-artifact@v4
        with:
          pattern: records-*
          merge-multiple: true
          path: ${{ runner.temp }}/new
      - name: Append to the results branch
        run: |
          git switch attnbench-results || git switch --orphan attnbench-results
          for file in "$RUNNER_TEMP"/new/*/records/*.jsonl; do
            kept="${file#"$RUNNER_TEMP"/new/}"
            mkdir -p "$(dirname "$kept")"
            cat "$file" >> "$kept"
          done
          git add .
          git -c user.name=attnbench -c user.email=attnbench@invalid commit -m "Measure $GITHUB_SHA"
          git push origin attnbench-results

  dashboard:
    needs: store
    if: ${{ !cancelled() && needs.store.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/checkout@v4
        with:
          ref: attnbench-results
          path: reports/results
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r .github/attnbench.txt
      - run: attnbench report --results reports/results --out reports/html
      - uses: actions/upload-pages-artifact@v3
        with:
          path: reports/html

  deploy:
    needs: dashboard
    if: ${{ !cancelled() && needs.dashboard.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    concurrency: attnbench-pages
    environment: github-pages
    permissions:
      pages: write
      id-token: write
    steps:
      - uses: actions/deploy-pages@v4
