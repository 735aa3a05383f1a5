# Every target selects the whole workspace, so that all of them share one build of the dependencies.
CARGO_FLAGS := --workspace --locked
TARGET := $(or $(CARGO_TARGET_DIR),target)
SANDBOX := $(TARGET)/debug/sandbox
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/vacate/tools
SCRIPTS := .ci/run .cargo/rustc-wrapper.sh $(wildcard integration/*.sh release/*.sh) deploy/helm/manifest.sh

# Each end-to-end test that runs at the same time needs a control plane of its own.
RUST_TEST_THREADS ?= 4
export RUST_TEST_THREADS

.PHONY: help tools helm-tools terraform-tools build test lint demo sandbox chaos judge bench link-order manifest

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

tools: ## Fetch etcd and the Kubernetes control plane
	@integration/tools.sh sandbox

helm-tools:
	@integration/tools.sh helm

# OpenTofu, the AWS provider and moto take 2 GB, which the demo can do without.
terraform-tools:
	@integration/tools.sh terraform

build: ## Build vacate and the sandbox
	@test -e "$(SANDBOX)" || echo "The first build takes 5 to 8 minutes on two cores, nearly half of it for aws-sdk-ec2 alone."
	cargo build $(CARGO_FLAGS)

test: tools helm-tools terraform-tools build ## Run the unit, property and end-to-end tests
	@integration/promtool.sh
	@echo "The tests take about 25 minutes on two cores."
	cargo test $(CARGO_FLAGS) --no-fail-fast
	@$(MAKE) --no-print-directory test-release

.PHONY: test-release
test-release: helm-tools
	@integration/tools.sh release
	cargo fetch --locked
	PATH="$(TOOLS)/release/bin:$(TOOLS)/helm/bin:$$PATH" release/test.sh

lint: helm-tools terraform-tools ## Check formatting, then run clippy and the other linters
	@integration/tools.sh lint
	cargo fmt --all --check
	PATH="$(TOOLS)/lint/bin:$$PATH" cargo-deny $(CARGO_FLAGS) check --deny warnings licenses bans
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	PATH="$(TOOLS)/lint/bin:$$PATH" shellcheck $(SCRIPTS)
	PATH="$(TOOLS)/lint/bin:$$PATH" actionlint
	PATH="$(TOOLS)/terraform/bin:$$PATH" integration/lint-terraform.sh
	PATH="$(TOOLS)/helm/bin:$$PATH" helm lint --strict --quiet deploy/helm/vacate \
		--values integration/tests/e2e/helm/everything.yaml
	PATH="$(TOOLS)/helm/bin:$$PATH" helm lint --strict --quiet deploy/helm/vacate \
		--set enableSqsTerminationDraining=false,image.repository=vacate

demo: tools build ## Watch vacate handle a full cluster's loss of a spot node, then drains, a roll, a repair and a messy cluster
	@"$(SANDBOX)" demo

sandbox: tools build ## Keep a sandbox running, for kubectl and the AWS CLI
	@"$(SANDBOX)" up

chaos: tools build ## Check the invariants through random kills and faults [SEEDS=20 FIRST_SEED=1 JOBS=3]
	@"$(SANDBOX)" chaos $(SEEDS:%=--seeds %) $(FIRST_SEED:%=--first-seed %) $(JOBS:%=--jobs %)

judge: tools ## Check the scheduling simulation against the real scheduler [SEEDS=200 FIRST_SEED=1]
	JUDGE_SEEDS=$(or $(SEEDS),200) JUDGE_FIRST_SEED=$(or $(FIRST_SEED),1) \
		cargo test $(CARGO_FLAGS) --test e2e fit::judge -- --nocapture

bench: tools ## Measure a release build, or another binary [BIN=path ONLY=availability,latency,...]
	cargo build $(CARGO_FLAGS) --release
	@VACATE_BIN="$(BIN)" "$(TARGET)/release/sandbox" bench $(ONLY:%=--only %)

link-order: tools build ## Generate crates/vacate/idle.ld, which keeps IMDS mode's memory small; needs valgrind
	cargo rustc --locked --release --package vacate --bin vacate -- -C strip=none
	integration/link-order.sh "$(SANDBOX)" "$(TARGET)/release/vacate" > "$(TARGET)/idle.ld"
	mv "$(TARGET)/idle.ld" crates/vacate/idle.ld

manifest: helm-tools ## Generate deploy/vacate.yaml from the chart
	PATH="$(TOOLS)/helm/bin:$$PATH" deploy/helm/manifest.sh > deploy/vacate.yaml
