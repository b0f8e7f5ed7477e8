PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

unexport PYTHONDONTWRITEBYTECODE  # or each of the tests' processes would compile nmt again
PYTEST = .venv/bin/pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: install test test-more test-all lint docs demo gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

test: install
	$(PYTEST)

# What `test` leaves out: the slow tests, and those that read public corpora or download models.
test-more: install
	$(PYTEST) -m 'slow or corpora or hub'

test-all: install
	$(PYTEST) -m '' --durations 20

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
