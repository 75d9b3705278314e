name: Tests

on:
  push:
    branches: [main]
  pull_request:
  # Each run installs the newest dependencies, so this shows a release that breaks netdiag.
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -e '.[test,lint]'
      - run: ruff check .
      - run: ruff format --check .
      - run: mypy
      - run: lint-imports

  quick-tests:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.x"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Allow the lab's user namespaces, which Ubuntu restricts
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: pip install -e '.[test]'
      - run: pytest
