# The runner needs x86-64 Linux, an NVIDIA GPU, Python 3.12, make, g++ and runner 2.327.1 or later.
# It is picked by the label `gpu`, or by the repository variable GPU_RUNNER_LABEL.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a night to repeat. Leave it empty for a fresh one.
        type: string

permissions:
  contents: read

# A second run waits, since it needs the history that the first leaves.
concurrency:
  group: nightly
  cancel-in-progress: false

jobs:
  nvfuser:
    runs-on: [self-hosted, linux, x64, "${{ vars.GPU_RUNNER_LABEL || 'gpu' }}"]
    # Above the sum of the steps' limits, so that the last steps always get to run.
    timeout-minutes: 300
    env:
      # A run returns within 10% more than this. Change the timeouts along with it.
      FUZZ_SECONDS: 7200
      # New for each attempt, since a run refuses a folder that holds an earlier one.
      RESULTS: reports/nightly-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v7
        timeout-minutes: 5
        with:
          persist-credentials: false
      - name: Restore the history, and the list of the last green night's packages
        timeout-minutes: 5
        uses: actions/cache/restore@v6
        with:
          path: .nightly
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-
      # To test a build of your own, install it into .venv at the end of this step.
      - name: Set up
        timeout-minutes: 30
        run: make setup
      # On the first night, the build is its own baseline.
      - name: Install the last good build as the baseline
        timeout-minutes: 30
        run: |
          mkdir -p .nightly
          [ -s .nightly/last-good.txt ] || .venv/bin/pip freeze --exclude-editable >.nightly/last-good.txt
          .venv/bin/python -m venv "$RUNNER_TEMP/last-good"
          "$RUNNER_TEMP/last-good/bin/pip" install --no-deps -r .nightly/last-good.txt
      # The backend is named, so that a broken nvFuser fails the night rather than test Inductor.
      - name: Fuzz
        timeout-minutes: 140
        env:
          SEED: ${{ inputs.seed }}
        # With exec, a cancel's signal reaches pytest, which then writes its report.
        run: >-
          exec .venv/bin/pytest tests/fuzz -n auto --slow
          --fuzz-backend nvfuser --fuzz-seconds "$FUZZ_SECONDS" ${SEED:+"--fuzz-seed=$SEED"}
          --fuzz-baseline="$RUNNER_TEMP/last-good/bin/python" --fuzz-history=.nightly/history
          --fuzz-fail-on regression --fuzz-out="$RESULTS/run" --junitxml="$RESULTS/junit.xml"
      - name: Keep a green build as the next baseline
        timeout-minutes: 5
        run: .venv/bin/pip freeze --exclude-editable >.nightly/last-good.txt
      - name: Save the history
        if: always()
        timeout-minutes: 5
        uses: actions/cache/save@v6
        with:
          path: .nightly
          key: nightly-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Run the saved cases
        if: ${{ !cancelled() }}
        timeout-minutes: 45
        run: .venv/bin/pytest tests/regressions -n auto --slow --junitxml="$RESULTS/cases.xml"
      - name: Build the report of a run that was killed
        if: always()
        timeout-minutes: 10
        run: |
          if [ -f "$RESULTS/run/summary.json" ] && [ ! -f "$RESULTS/run/index.html" ]; then
            .venv/bin/fusecheck report "$RESULTS/run" --out "$RESULTS/recovered"
          fi
      - name: Upload the results
        if: always()
        timeout-minutes: 10
        uses: actions/upload-artifact@v7
        with:
          name: fusecheck-nightly-${{ github.run_number }}-${{ github.run_attempt }}
          path: ${{ env.RESULTS }}
          retention-days: 30
