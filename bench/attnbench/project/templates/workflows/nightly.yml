# Measures the long sweeps, and goes red on a new change point.
name: attnbench nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions: {}

jobs:
  history:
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
      __INSTALL_WITHOUT_TORCH__
      - name: Look for a change for the worse
        # A step takes a few nights to stand out from noise, so "new" is the last week.
        run: |
          since="$(git rev-list -1 --first-parent --before='7 days ago' HEAD)"
          attnbench history --results reports/results ${since:+--since "$since"} --fail-on-regression
