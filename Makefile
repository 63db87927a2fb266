PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal
# TORCH=cpu spares Linux 3 GB of CUDA libraries, and TORCH=cu126 serves older cards and drivers.
TORCH_INDEXES ?= https://download.pytorch.org/whl
TORCH_CPU_INDEX ?= $(TORCH_INDEXES)/cpu
INDEX_cpu := $(TORCH_CPU_INDEX)
INDEX_cu126 := $(TORCH_INDEXES)/cu126
# In lower case, for which make has no function.
TORCH_BUILD := $(subst C,c,$(subst P,p,$(subst U,u,$(strip $(TORCH)))))

ifneq ($(TORCH_BUILD),$(firstword $(filter cpu cu126,$(TORCH_BUILD))))
$(error TORCH=$(TORCH) is unknown. Use TORCH=cpu or TORCH=cu126, or leave it empty for the default build)
endif

ifeq ($(OS),Windows_NT)
$(error Training does not run on native Windows. Use WSL: `wsl --install`)
endif

.PHONY: audit install install-dev lint publish campaign campaign-publish
.PHONY: test test-audit test-pytorch test-tensorflow test-quick

# Train the quick MNIST audit and write its report.
audit: install
	$(BIN)/audit run --protocol mnist-discrepancies
	$(BIN)/audit report --out reports/

install: .venv/.installed-all

install-dev: .venv/.installed-dev

# Each framework needs a pytest of its own. They run while the other tests wait for processes.
test: install-dev
	$(MAKE) --jobs 3 test-audit test-pytorch test-tensorflow

test-audit: install-dev
	$(PYTEST)

test-pytorch test-tensorflow: test-%: install-dev
	nice $(BIN)/pytest --quiet tests/$*

test-quick: install-dev
	$(PYTEST) -m "not slow"

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Rebuild the committed report, and the README's findings, from the committed records.
publish: install
	$(BIN)/audit report --store reports/evidence --out reports/published
	$(BIN)/python tools/readme.py

# Train the missing full-length trials. Pass options as ARGS="--time-limit 8h".
campaign: install
	$(BIN)/audit campaign $(ARGS)

# Add its finished trials to the committed records and report. Safe while it runs.
campaign-publish: install
	$(BIN)/audit campaign --publish $(ARGS)
	$(BIN)/python tools/readme.py

# The stem is the extra to install.
.venv/.installed-%: pyproject.toml constraints.txt
	@$(PYTHON) tools/install.py $* $(INDEX_$(TORCH_BUILD))
	@touch $@
