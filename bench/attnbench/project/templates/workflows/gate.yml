# Gates each pull request. Make the `verdict` job the required check.
name: attnbench gate

on:
  pull_request:
    types: [opened, synchronize, reopened, edited, labeled]
  merge_group:

permissions: {}

env:
  BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha }}
  HEAD: ${{ github.event.pull_request.head.sha || github.event.merge_group.head_sha }}

concurrency:
  group: attnbench-gate-${{ github.event.pull_request.number || github.ref }}
  # Only new code or a new base stops a measurement. A label or a new title waits for it.
  cancel-in-progress: ${{ github.event.action == 'synchronize' || github.event.changes.base != null }}

jobs:
  # GitHub starts this workflow for any label or edit, and counts a skipped check as passed.
  # So such a run repeats the verdict of the last one that measured the same commit.
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      actions: read
    outputs:
      shards: ${{ steps.look.outputs.shards }}
      earlier-run: ${{ steps.look.outputs.earlier-run }}
    steps:
      - name: Look for an earlier measurement
        id: look
        env:
          GH_TOKEN: ${{ github.token }}
          TARGET: ${{ github.event.pull_request.base.ref || github.event.merge_group.base_ref }}
          NOTHING_NEW: >-
            ${{ (github.event.action == 'labeled' && github.event.label.name != 'gpu-approved') ||
                (github.event.action == 'edited' && github.event.changes.base == null) }}
        run: |
          shards="shard-$(echo "$TARGET $HEAD" | sha256sum | cut -c 1-16)"
          echo "shards=$shards" >> "$GITHUB_OUTPUT"
          if [ "$NOTHING_NEW" = true ] && [ "$GITHUB_RUN_ATTEMPT" = 1 ]; then
            run=$(gh api "repos/$GITHUB_REPOSITORY/actions/artifacts?name=$shards-1" --jq '
              [.artifacts[] | select(.workflow_run.head_sha == env.HEAD and (.expired | not))]
              | max_by(.created_at).workflow_run.id // empty')
            echo "earlier-run=$run" >> "$GITHUB_OUTPUT"
          fi

  measure:
    needs: plan
    # A fork's code runs only when a maintainer adds this label: anew after each push.
    # A fork can edit this file, so also require approval for all external contributors,
    # under Settings > Actions > General.
    if: >-
      !needs.plan.outputs.earlier-run && (
        github.event_name == 'merge_group' ||
        github.event.pull_request.head.repo.full_name == github.repository ||
        (github.event.action == 'labeled' && github.event.label.name == 'gpu-approved'))
    runs-on: [self-hosted, "${{ '__RUNNER__' }}"] # as an expression, linters take any label
    timeout-minutes: 90
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2] # count up to the number of GPU runners
    steps:
      - uses: actions/checkout@v6
        with:
          ref: ${{ env.BASE }}
          path: base
          persist-credentials: false
      - uses: actions/checkout@v6
        with:
          ref: ${{ env.HEAD }}
          path: change
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - name: Install the base's harness
        working-directory: base
        run: |
          python3 -m venv --system-site-packages "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install -r .github/attnbench.txt
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      # `verdict` decides, from all the shards. This job fails too if one of its own cases is red
      # or in doubt, so that "Re-run failed jobs" measures again. A shard of controls is neither.
      - name: Measure
        working-directory: __CHANGE__
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: |
          attnbench gate --base "$BASE" --head HEAD --device cuda --shard "$SHARD" \
            --save "$RUNNER_TEMP/shard.json" --junit "$RUNNER_TEMP/shard.xml" ||
            { [ $? = 3 ] && grep -q 'classname="gate" name="verdict"' "$RUNNER_TEMP/shard.xml"; }
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: ${{ needs.plan.outputs.shards }}-${{ matrix.shard }}
          path: ${{ runner.temp }}/shard.json
          if-no-files-found: error
          overwrite: true

  verdict:
    needs: [plan, measure]
    if: always() # GitHub counts a skipped check as passed
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      actions: read
      contents: read
      pull-requests: write
    steps:
      - name: Stop if the run was cancelled
        if: needs.plan.result != 'success' || needs.measure.result == 'cancelled'
        run: exit 1
      - uses: actions/checkout@v6
        with:
          ref: ${{ env.BASE }}
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      __INSTALL_WITHOUT_TORCH__
      - uses: actions/download-artifact@v8
        with:
          pattern: ${{ needs.plan.outputs.shards }}-*
          path: ${{ runner.temp }}/shards
          run-id: ${{ needs.plan.outputs.earlier-run || github.run_id }}
          github-token: ${{ needs.plan.outputs.earlier-run && github.token || '' }}
      - name: Decide
        env:
          GITHUB_TOKEN: ${{ github.token }}
          # The comment is the last measurement's, so a run that measured nothing leaves it alone.
          NUMBER: ${{ needs.measure.result != 'skipped' && github.event.pull_request.number || '' }}
        run: |
          mkdir -p "$RUNNER_TEMP/shards"
          attnbench gate --replay "$RUNNER_TEMP/shards" ${NUMBER:+--comment "$NUMBER"}
