PYTHON ?= python3
BIN := .venv/bin
# TORCH=cpu takes PyTorch's CPU build from this index, and spares Linux 3 GB of CUDA libraries.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

ifeq ($(OS),Windows_NT)
$(error Training does not run on native Windows. Use WSL: `wsl --install`)
endif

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
	@$(PYTHON) tools/install.py $* $(if $(filter cpu CPU,$(TORCH)),$(TORCH_CPU_INDEX))
	@touch $@
