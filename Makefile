PYTHON ?= python3.11
BIN := .venv/bin
SPREAD ?= --numprocesses 2 --dist loadfile --no-loadscope-reorder
SELECT ?= not slow
FAULTS ?= 100
WORKER_FAULTS ?= 2
SEED ?= 0
INSTALLED := .venv/.installed

.PHONY: install tools wheel demo test test-slow test-full test-crashes lint bench bench-scale

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# The servers that the slow tests start.
tools: .tools/.installed

.tools/.installed:
	micromamba create --quiet --yes --prefix ./.tools --channel conda-forge \
		seaweedfs postgresql openssh rsync strace "llama.cpp=*=cpu*"
	touch $@

# What cluster.yaml installs on every node.
wheel: $(INSTALLED)
	rm -rf build dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	cp constraints.txt dist/

demo: $(INSTALLED)
	$(BIN)/cbmlab demo

test: $(INSTALLED)
	$(BIN)/pytest $(SPREAD) -m "$(SELECT)"

test-slow:
	$(MAKE) test SELECT=slow

test-full:
	$(MAKE) test SELECT=

# WORKER_FAULTS of the faults kill a Ray worker. Each of those takes as long as ten others.
test-crashes: $(INSTALLED)
	CBMLAB_TEST_FAULTS=$(FAULTS) CBMLAB_TEST_WORKER_FAULTS=$(WORKER_FAULTS) CBMLAB_TEST_SEED=$(SEED) \
		$(BIN)/pytest -v tests/orchestration/stages/test_crashes.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One at a time, on a machine with no other work. AUTHORS is a checkout of PS-CBM's repository.
bench: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	for name in sparse_layer attention_step encoding real_clip overhead token_stream class_counts start_up demo coat_search; do \
		$(BIN)/python benchmarks/$$name.py || exit 1; \
	done
	$(BIN)/python benchmarks/ps_cbm_search.py $(if $(AUTHORS),--authors "$(AUTHORS)") $(if $(FLOWERS),--flowers "$(FLOWERS)")
	$(BIN)/python benchmarks/gpu_feeding.py ViT-L-14

bench-scale: $(INSTALLED)
	$(BIN)/python benchmarks/imagenet_scale.py
	$(BIN)/python benchmarks/many_workers.py
