# `make` exits with 2 on any failure. CI that needs meshproof's own exit code calls `meshproof`.
PYTHON ?= python3
VENV ?= .venv
TORCH := torch==2.13.0
BIN := $(VENV)/bin
# The tests start hundreds of processes, each of which would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

ON ?= $(if $(IMAGE)$(NAMESPACE),k8s,local)
# Only nodes that use this very environment need torch in it.
NEEDED := $(VENV)/$(if $(filter local $(if $(IMAGE),,slurm),$(shell echo '$(ON)' | tr A-Z a-z)),.suite,.runner)

# A choice of tests in ARGS may leave one of the two cluster runs with none.
OR_NONE := $(if $(ARGS),|| [ $$? = 5 ])

quoted = '$(subst ','\'',$(1))'
option = $(if $($(2)),--$(1) $(call quoted,$(value $(2))))

.PHONY: help conformance test test-long test-cluster test-slurm test-gpu pack-gpu rehearse-gpu lint image bench versions

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-14s%s\n", $$1, $$2}' $(MAKEFILE_LIST)

conformance: $(NEEDED) ## Run the suite [ON IMAGE NODES RANKS_PER_NODE DEVICE NAMESPACE KIND PROFILE OUT ARGS]
	@$(BIN)/meshproof run --on $(call quoted,$(ON)) $(call option,image,IMAGE) \
		$(call option,nodes,NODES) $(call option,ranks-per-node,RANKS_PER_NODE) \
		$(call option,device,DEVICE) $(call option,namespace,NAMESPACE) $(call option,kind,KIND) \
		$(call option,profile,PROFILE) $(call option,out,OUT) $(ARGS)

image: $(VENV)/.runner ## Build the image; with IMAGE, push it too, unless PUSH=0 [IMAGE BASE PLATFORM PUSH ARGS]
	@$(BIN)/meshproof build $(call option,tag,IMAGE) $(call option,base,BASE) \
		$(call option,platform,PLATFORM) $(if $(IMAGE),$(if $(filter 0,$(PUSH)),,--push)) $(ARGS)

test: $(VENV)/.dev ## Run the unit tests, and those with real torchrun processes [ARGS]
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder $(ARGS)

test-long: $(VENV)/.dev ## Run the standard profile on the stand-in accelerator, and a world of 16 ranks [ARGS]
	$(BIN)/pytest tests/long --numprocesses 2 --dist loadfile $(ARGS)

test-cluster: $(VENV)/.dev ## Test on a throwaway cluster [TEST_KUBECONFIG TEST_DOCKER_HOST TEST_REGISTRY TEST_BASE_IMAGE ARGS]
	$(BIN)/pytest tests/cluster --numprocesses 4 --dist loadfile -m 'not alone' $(ARGS) $(OR_NONE)
	$(BIN)/pytest tests/cluster -m alone $(ARGS) $(OR_NONE)

test-slurm: $(VENV)/.dev ## Test on a throwaway Slurm cluster [TEST_SLURM_LAB ARGS]
	$(BIN)/pytest tests/slurm --numprocesses 6 --dist loadfile $(ARGS)

test-gpu: ## Test on one GPU within ten minutes, with PYTHON's own torch and no network [PYTHON OUT ARGS]
	@$(PYTHON) -m tests.gpu $(call option,out,OUT) $(ARGS)

pack-gpu: ## Download what test-gpu needs beside torch and pytest, into build/gpu-pack [PYTHON]
	@$(PYTHON) -m tests.gpu.pack

rehearse-gpu: ## Run test-gpu on the stand-in accelerator, in a bare Python with no network [OUT ARGS]
	PYTHON=$(PYTHON) scripts/rehearse-gpu $(VENV)/bare '$(TORCH)' $(ARGS)

lint: $(VENV)/.dev ## Check style, types and the layers of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.dev ## Measure speed and scale; on a cluster too, with test-cluster's variables [ARGS]
	$(BIN)/python -m benchmarks $(ARGS)

versions: ## Run the suite and its selftest on the oldest and newest torch, and the tests on Python 3.10
	scripts/versions $(VENV)/versions

$(VENV)/.runner: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/.suite: $(VENV)/.runner
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[suite]'
	@touch $@

$(VENV)/.dev: $(VENV)/.suite
	$(BIN)/pip install --quiet '$(TORCH)' --editable '.[suite,dev]'
	@touch $@
