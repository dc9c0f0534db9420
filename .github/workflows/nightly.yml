# The runner needs x86-64 Linux, an NVIDIA GPU, Python 3.12, make and g++.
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

# A second run waits, since cancelling the first would cut its shrinking short.
concurrency:
  group: nightly
  cancel-in-progress: false

jobs:
  nvfuser:
    runs-on: [self-hosted, linux, x64, "${{ vars.GPU_RUNNER_LABEL || 'gpu' }}"]
    # Above the sum of the steps' limits, so that the last steps always get to run.
    timeout-minutes: 240
    env:
      # The timeouts leave room for shrinking, which may add 15%. Change them along with this.
      FUZZ_SECONDS: 7200
      # New for each attempt, since a run refuses a folder that holds an earlier one.
      RESULTS: reports/nightly-${{ github.run_id }}-${{ github.run_attempt }}
    steps:
      - uses: actions/checkout@v5
        timeout-minutes: 5
        with:
          persist-credentials: false
      - name: Set up
        timeout-minutes: 30
        run: make setup
      # The backend is named, so that a broken nvFuser fails the night rather than test Inductor.
      - name: Fuzz
        timeout-minutes: 180
        env:
          SEED: ${{ inputs.seed }}
        # With exec, a cancel's signal reaches pytest, which then writes its report.
        run: >-
          exec .venv/bin/pytest -n auto --slow
          --fuzz-backend nvfuser --fuzz-seconds "$FUZZ_SECONDS" ${SEED:+"--fuzz-seed=$SEED"}
          --fuzz-out="$RESULTS/run" --junitxml="$RESULTS/junit.xml"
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
        uses: actions/upload-artifact@v4
        with:
          name: fusecheck-nightly-${{ github.run_number }}-${{ github.run_attempt }}
          path: ${{ env.RESULTS }}
          retention-days: 30
