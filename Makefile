PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: install test test-more lint docs demo gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

test: install
	.venv/bin/python -m compileall -q nmt  # once, not in each of the tests' many processes
	.venv/bin/pytest -n auto --maxprocesses 8

# What `test` leaves out: the slow tests, and those that read public corpora or download models.
test-more: install
	.venv/bin/pytest -n auto --maxprocesses 8 -m 'slow or corpora or hub'

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

docs: install
	.venv/bin/python scripts/maintenance/settings_reference.py > docs/settings.md

demo: install
	bash examples/demo.sh

# The GPU tests and benchmarks, within 8 minutes. Results go to gpu.json as they come.
gpu: install
	.venv/bin/python -m benchmarks.gpu
