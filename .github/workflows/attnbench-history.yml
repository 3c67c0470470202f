# Measures each merge, keeps the records on the branch `attnbench-results`, and attaches the
# dashboard to the run. To put it on GitHub Pages, which is public even if the repository is
# private, set the repository variable ATTNBENCH_PAGES to `true`.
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
    runs-on: [self-hosted, "${{ 'gpu' }}"] # as an expression, linters take any label
    timeout-minutes: 240
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2] # count up to the number of GPU runners
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - name: Install
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r .github/attnbench.txt
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - name: Measure
        working-directory: .
        env:
          ATTNBENCH_SWEEPS: ${{ inputs.sweeps }}
          ATTNBENCH_SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: asv run --machine ci
      - uses: actions/upload-artifact@v7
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
    # No `concurrency` here: a job that waits in a group is cancelled by the next one to arrive.
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: actions/download-artifact@v8
        with:
          pattern: records-*
          merge-multiple: true
          path: ${{ runner.temp }}/new
      - name: Append to the results branch
        run: |
          git config user.name attnbench
          git config user.email attnbench@invalid
          # If another run pushes first, start again from what it pushed.
          for attempt in $(seq 20); do
            git switch --orphan "attempt-$attempt"
            if git fetch origin refs/heads/attnbench-results; then git reset --hard FETCH_HEAD; fi
            for file in "$RUNNER_TEMP"/new/*/records/*.jsonl; do
              kept="${file#"$RUNNER_TEMP"/new/}"
              mkdir -p "$(dirname "$kept")"
              cat "$file" >> "$kept"
              git add --force "$kept"
            done
            git commit -m "Measure $GITHUB_SHA"
            if git push origin HEAD:refs/heads/attnbench-results; then exit 0; fi
            sleep $((RANDOM % attempt))
          done
          exit 1

  dashboard:
    needs: store
    if: ${{ !cancelled() && needs.store.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          ref: attnbench-results
          path: reports/results
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install attnbench without torch
        run: |
          grep -iE '^([^#]*attnbench|[.]|--)' .github/attnbench.txt > "$RUNNER_TEMP/harness.txt"
          pip install --no-deps -r "$RUNNER_TEMP/harness.txt"
          python -c 'import importlib.metadata as m; print(*m.requires("attnbench"), sep="\n")' |
            grep -vE '^(torch|triton)\b|extra ==' > "$RUNNER_TEMP/needs.txt"
          pip install -r "$RUNNER_TEMP/needs.txt"
      - run: attnbench report --out "$RUNNER_TEMP/html"
        working-directory: .
      - uses: actions/upload-artifact@v7
        with:
          name: dashboard
          path: ${{ runner.temp }}/html
          overwrite: true
      - uses: actions/upload-pages-artifact@v5
        if: vars.ATTNBENCH_PAGES == 'true'
        with:
          path: ${{ runner.temp }}/html

  deploy:
    needs: dashboard
    if: ${{ !cancelled() && needs.dashboard.result == 'success' && vars.ATTNBENCH_PAGES == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    concurrency: attnbench-pages # only the newest dashboard matters
    environment: github-pages
    permissions:
      pages: write
      id-token: write
    steps:
      - uses: actions/deploy-pages@v5
