# Every target selects the whole workspace, so that all of them share one build of the dependencies.
CARGO_FLAGS := --workspace --locked
TARGET := $(or $(CARGO_TARGET_DIR),target)
# The user's BIN, for `make bench`, is read before the name is given its usual meaning.
BENCH_BIN := $(BIN)
override BIN := $(TARGET)/debug
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/vacate/tools
SCRIPTS := .ci/run $(wildcard integration/*.sh) deploy/helm/manifest.sh

# Each end-to-end test that runs at the same time needs a control plane of its own.
RUST_TEST_THREADS ?= 4
export RUST_TEST_THREADS

.PHONY: help tools build test lint demo sandbox chaos bench

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: ## Fetch etcd and the Kubernetes control plane
	@integration/tools.sh sandbox

build: ## Build vacate and the sandbox
	cargo build $(CARGO_FLAGS)

test: tools build ## Run the unit, property and end-to-end tests
	cargo test $(CARGO_FLAGS)

lint: ## Check formatting, then run clippy and the other linters
	@integration/tools.sh lint
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	PATH="$(TOOLS)/lint/bin:$$PATH" shellcheck $(SCRIPTS)
	PATH="$(TOOLS)/lint/bin:$$PATH" actionlint
	PATH="$(TOOLS)/terraform/bin:$$PATH" integration/lint-terraform.sh

demo: tools build ## Watch vacate handle a spot warning, a scale-in, a single replica's move, a roll and a repair
	@"$(BIN)/sandbox" demo

sandbox: tools build ## Keep a sandbox running, for kubectl and the AWS CLI
	@"$(BIN)/sandbox" up

chaos: tools build ## Check the invariants through random kills and faults [SEEDS=20 FIRST_SEED=1 JOBS=3]
	@"$(BIN)/sandbox" chaos $(SEEDS:%=--seeds %) $(FIRST_SEED:%=--first-seed %) $(JOBS:%=--jobs %)

.PHONY: judge
judge: tools ## Check the scheduling simulation against the real scheduler [SEEDS=200 FIRST_SEED=1]
	JUDGE_SEEDS=$(or $(SEEDS),200) JUDGE_FIRST_SEED=$(or $(FIRST_SEED),1) \
		cargo test $(CARGO_FLAGS) --test e2e fit::judge -- --nocapture

bench: tools ## Measure a release build, or another binary [BIN=path ONLY=latency,storm100,...]
	cargo build $(CARGO_FLAGS) --release
	@VACATE_BIN="$(BENCH_BIN)" "$(TARGET)/release/sandbox" bench $(ONLY:%=--only %)

# OpenTofu, the AWS provider and moto take 2 GB, which the demo can do without.
.PHONY: terraform-tools
test lint: terraform-tools
terraform-tools:
	@integration/tools.sh terraform

.PHONY: helm-tools lint-chart manifest
test: helm-tools
lint: lint-chart

helm-tools:
	@integration/tools.sh helm
	@integration/promtool.sh

lint-chart:
	@integration/tools.sh helm
	PATH="$(TOOLS)/helm/bin:$$PATH" helm lint --strict --quiet deploy/helm/vacate \
		--values integration/tests/e2e/helm/everything.yaml

manifest: ## Generate deploy/vacate.yaml from the chart
	@integration/tools.sh helm
	PATH="$(TOOLS)/helm/bin:$$PATH" deploy/helm/manifest.sh > deploy/vacate.yaml
