# For a compiler's own repository, as .github/workflows/fusecheck.yml. Its repository variables:
#   FUSECHECK_SOURCE   Required. What pip installs fusecheck from, such as a git URL.
#   COMPILER_INSTALL   A shell command that installs this checkout in place, so that its Python
#                      files are the ones that run. The default is an editable install.
#   FUSECHECK_BACKEND  The backend's name. The default is inductor.
name: fusecheck

on: pull_request

permissions:
  contents: read

concurrency:
  group: fusecheck-${{ github.ref }}
  cancel-in-progress: true

jobs:
  diff:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      # This is the merge with the base, so its first parent is the base without the change.
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install the compiler and fusecheck
        env:
          INSTALL: ${{ vars.COMPILER_INSTALL || 'pip install -e .' }}
          SOURCE: ${{ vars.FUSECHECK_SOURCE }}
        run: |
          bash -euo pipefail -c "$INSTALL"
          pip install "${SOURCE:?Set the repository variable FUSECHECK_SOURCE}"
      - name: Check the change
        env:
          BACKEND: ${{ vars.FUSECHECK_BACKEND || 'inductor' }}
        run: fusecheck diff HEAD^1 --backend="$BACKEND" --out="$RUNNER_TEMP/fusecheck"
      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@v7
        with:
          name: fusecheck-${{ github.run_attempt }}
          path: ${{ runner.temp }}/fusecheck
