PYTHON ?= python3
BIN := .venv/bin

.PHONY: audit install test lint publish campaign campaign-publish

# Train the quick MNIST audit and write its report.
audit: install
	$(BIN)/audit run --protocol mnist-discrepancies
	$(BIN)/audit report --out reports/

install: .venv/.installed-all

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Rebuild the committed report from the committed records.
publish: install
	$(BIN)/audit report --store reports/evidence --out reports/published

# Train the missing full-length trials. Pass options as ARGS="--time-limit 8h".
campaign: install
	$(BIN)/audit campaign $(ARGS)

# Add its finished trials to the committed records and report. Safe while it runs.
campaign-publish: install
	$(BIN)/audit campaign --publish $(ARGS)

# The stem is the extra to install.
.venv/.installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@
