# The quick part of .ci/lint. It uses the tools in .venv, whose versions pyproject.toml alone gives.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, pyi, markdown]
      - id: clang-format
        name: clang-format
        entry: .venv/bin/clang-format -i
        language: system
        files: ^(core|backends|tests)/.*\.(c|cpp|cuh|h)$
      - id: import-linter
        name: the order of the packages
        entry: .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
