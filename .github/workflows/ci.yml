name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tox:
    name: ${{ matrix.env }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { env: py311, python: "3.11", args: '-- -m ""' } # the slow tests too
          - { env: py312, python: "3.12" }
          - { env: py313, python: "3.13" }
          - { env: oldest, python: "3.11" }
          - { env: nonumba, python: "3.13" }
          - { env: nojit, python: "3.11" }
          - { env: generic, python: "3.12" }
          - { env: lint, python: "3.11" }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install tox tox-uv
      - run: tox run -e ${{ matrix.env }} ${{ matrix.args }}
