# Measures the long sweeps, if there are any, and goes red on a new change point.
name: attnbench nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions: {}

jobs:
  look:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      found: ${{ steps.look.outputs.found }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: look
        if: hashFiles('configs/extra/*.y*ml') != ''
        run: echo found=true >> "$GITHUB_OUTPUT"

  history:
    needs: look
    if: needs.look.outputs.found
    uses: ./.github/workflows/attnbench-history.yml
    with:
      sweeps: configs/extra
    # The most that its jobs may have. Each takes only its own part.
    permissions:
      contents: write
      pages: write
      id-token: write

  changes:
    needs: history
    if: ${{ !cancelled() }}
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
      - name: Look for a change for the worse
        # A step takes a few nights to stand out from noise, so "new" is the last week.
        working-directory: .
        run: |
          since="$(git rev-list -1 --first-parent --before='7 days ago' HEAD)"
          # In the first week that commit has no results, so the history's start stands in for it.
          git cat-file -e "$since:.github/workflows/attnbench-history.yml" 2> /dev/null || since=
          attnbench history ${since:+--since "$since"} --fail-on-regression
