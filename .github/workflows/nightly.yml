# The runner needs x86-64 Linux, an NVIDIA GPU, Python 3.12, make, g++ and runner 2.327.1 or later.
# The settings are repository variables:
#   NIGHTLY_STATE     Required. A folder on the runner that lasts, outside the workspace, with room
#                     for two copies of .venv. It keeps the history and the last good build.
#   NIGHTLY_INSTALL   A shell command that installs tonight's build with .venv's pip or python.
#                     Without it, the night tests the pinned wheels, which never change.
#   NIGHTLY_BACKEND   The backend's name. The default is nvfuser.
#   GPU_RUNNER_LABEL  The runner's label. The default is gpu. All such runners need that folder.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a night to repeat. Leave it empty for a fresh one.
        type: string
      first-night:
        description: Start afresh whatever the state folder lacks. Without this, a loss is an error.
        type: boolean
        default: false

permissions:
  contents: read

# A second run waits, since it needs the history that the first leaves.
concurrency:
  group: nightly
  cancel-in-progress: false

jobs:
  night:
    runs-on: [self-hosted, linux, x64, "${{ vars.GPU_RUNNER_LABEL || 'gpu' }}"]
    # Above the sum of the steps' limits, so that the last steps always get to run.
    timeout-minutes: 420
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
      - name: Set up
        timeout-minutes: 30
        run: make setup
      - name: Install tonight's build
        if: vars.NIGHTLY_INSTALL
        timeout-minutes: 150
        env:
          INSTALL: ${{ vars.NIGHTLY_INSTALL }}
        run: PATH="$PWD/.venv/bin:$PATH" bash -euo pipefail -c "$INSTALL"
      # The backend is named, so that a broken nvFuser fails the night rather than test Inductor.
      - name: Fuzz, run the saved cases, and keep a green build
        timeout-minutes: 210
        env:
          BACKEND: ${{ vars.NIGHTLY_BACKEND || 'nvfuser' }}
          STATE: ${{ vars.NIGHTLY_STATE }}
          FIRST_NIGHT: ${{ inputs.first-night && 'yes' || '' }}
          SEED: ${{ inputs.seed }}
        # With exec, a cancel's signal reaches the script.
        run: >-
          exec .venv/bin/python scripts/nightly.py --backend="$BACKEND" --out="$RESULTS"
          --state="${STATE:?Set the repository variable NIGHTLY_STATE to a folder that lasts}"
          --campaign-options="-n auto --slow --fuzz-seconds=$FUZZ_SECONDS ${SEED:+--fuzz-seed=$SEED}"
          ${FIRST_NIGHT:+--first-night}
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
