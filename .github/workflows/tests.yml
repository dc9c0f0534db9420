name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - name: Install micromamba, which fetches actionlint
        uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: .ci/run
      - name: Upload the quick campaign's report
        if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: fusecheck-cpu-${{ github.run_attempt }}
          path: |
            reports/
            !reports/latest

  lengthy:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - run: PYTEST_ADDOPTS="-m lengthy" make test
