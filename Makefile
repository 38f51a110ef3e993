# Jobs on the test cluster run as other users, so its environment must be one that they can read.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3.1[1-9]) python3)
VENV ?= .venv
CLUSTER ?= $(CI)
BIN := $(abspath $(VENV))/bin
NPM := PATH="$(BIN):$$PATH" npm --prefix labextension
FRONT_END := $(wildcard labextension/package.json labextension/s*/*.* labextension/src/*/* \
	jupyter_gpu_lab/views/static/views.* examples/tour.ipynb)

.PHONY: help run test quick faults lint hub cluster-up cluster-down benchmarks bytecode

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

run: $(VENV)/.tour ## Install, and open JupyterLab on the tour
	@mkdir -p build && cp -n examples/tour.ipynb build/ || true
	cd build && PATH="$(BIN):$$PATH" jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) $(ARGS) tour.ipynb

test: bytecode ## Run the tests; as root, CLUSTER=1 starts the test cluster for them
ifeq ($(CLUSTER),)
	$(BIN)/pytest -n 2 -m "not cluster" $(ARGS)
	@echo "Skipped the tests that need Slurm. To run them: sudo make test CLUSTER=1"
else
	tools/test-image
	tools/test-cluster up
	$(BIN)/pytest -n 4 $(ARGS); status=$$?; tools/test-cluster down; exit $$status
endif

quick: $(VENV)/.test ## Run the tests that take seconds
	$(BIN)/pytest -m "not slow and not cluster" $(ARGS)

faults: ## Run the whole fault suite, with a soak of 500 jobs (root)
	$(MAKE) test CLUSTER=1 ARGS="--long -rP tests/faults"

lint: $(VENV)/.test ## Run ruff, mypy, import-linter, tsc, prettier and eslint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(NPM) install --loglevel=error
	$(NPM) run --silent lint

hub: $(VENV)/.test ## Show JupyterHub, with a course, on the test cluster (root)
	$(BIN)/python tools/demo-hub

cluster-up: ## Start the test cluster (root)
	tools/test-cluster up

cluster-down: ## Stop it
	tools/test-cluster down

benchmarks: bytecode ## Measure the figures in docs/performance.md (root)
	tools/test-cluster up
	$(BIN)/python benchmarks/latency.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/sizes.py
	$(BIN)/python benchmarks/watching.py
	$(BIN)/python benchmarks/page.py
	$(BIN)/python benchmarks/spawning.py
	$(BIN)/python benchmarks/live.py
	$(BIN)/python benchmarks/runs.py
	$(BIN)/python benchmarks/curves.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/ssh.py
	tools/test-cluster up --default-delay
	$(BIN)/python benchmarks/allocation.py
	tools/test-cluster down
	tools/nfs-cluster 3 $(BIN)/python benchmarks/nfs.py
	tools/nfs-cluster 4.2 $(BIN)/python benchmarks/nfs.py
	tools/nfs-cluster 4.2 $(BIN)/python benchmarks/live.py

# The cluster's users cannot save it, and would compile each edited file at every start.
bytecode: $(VENV)/.test
	@$(BIN)/python -m compileall -q jupyter_gpu_lab magics spawner tensorboard_proxy tests/support/startup

# An install copies the built front end, so it is repeated after an edit. It keeps lint's packages.
$(VENV)/.test: export NPM_CONFIG_INCLUDE = dev
$(VENV)/.tour $(VENV)/.test: $(VENV)/.%: pyproject.toml $(FRONT_END)
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	@# The tests use only nbgrader's library. Its extensions would load in each of their servers and pages.
	rm -rf $(VENV)/etc/jupyter/jupyter_server_config.d/nbgrader.json $(VENV)/share/jupyter/labextensions/@jupyter/nbgrader
	@# pip would compile on one core, and the libraries' own tests too. A few of their files do not compile.
	$(BIN)/python -m compileall -qq -j 0 -x '/(tests|transformers/models)/' $(VENV)/lib || true
	touch $@
