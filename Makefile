# `make help` lists the targets. Whatever they install goes into .tools, or comes
# from the system's packages; see tools/install.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

TOOLS := $(CURDIR)/.tools
INSTALL := tools/install

export PATH := $(PATH):$(TOOLS)/valkey/bin
export CORRAL_BIN := $(CURDIR)/dist/test/corral

# Modules of their own keep their dependencies from the users of the root module.
NESTED_MODULES := $(filter-out tools,$(patsubst %/go.mod,%,$(wildcard */go.mod */*/go.mod)))

# SLOW=1 adds the Go files tagged slow, and PHPUnit's group slow.
SLOW :=
# RERUN=1 gives a few failed tests of test-go a second run, alone. See docs/development.md.
RERUN :=
# `make test-go PACKAGES=./leases TESTFLAGS='-run Fence'` runs a part.
PACKAGES = $$(go list $(TAGS) ./... | grep -vE '/integration/(faults|shipping)')
TESTFLAGS :=
TAGS = $(if $(SLOW),-tags slow)
# `make lint` runs vet, which would cost a cold `go test` a second pass over every dependency.
# Results are not cached, because Go cannot see that the server binary or a PHP file changed.
GO_TEST_FLAGS = -race -count 1 -vet=off -timeout 30m

# The targets of test that run side by side, since their tests mostly wait.
SUITES := test-go

MAKEFLAGS += --no-print-directory

.PHONY: help demo build test test-all test-go test-faults test-modules mutants
.PHONY: test-deps test-binary go-tools lint lint-go lint-proto
.PHONY: generate generate-deps check check-generated check-tidy
.PHONY: compat baseline compat-deps

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /|/' | awk -F'|' '{ printf "%-16s %s\n", $$1, $$2 }'

demo: ## Show a stampede with and without Corral
	go run ./cmd/corral demo

build: ## Build dist/corral
	go build -o dist/corral ./cmd/corral

# The prerequisites install everything first, because two runs of apt-get would collide.
test: test-deps test-binary ## Run the contributor's suite: every client, on real Valkey
	@$(MAKE) --keep-going --jobs 2 $(SUITES)

# With SLOW=1, test runs both tiers in one pass, so no test runs twice.
test-all: ## Run test, and the slow tests: topologies, faults, earlier releases and more
	@$(MAKE) --keep-going SLOW=1 test test-faults test-modules test-release mutants

test-go: test-deps test-binary ## Run the Go tests under the race detector
ifdef RERUN
	@$(INSTALL) go gotest.tools/gotestsum
	"$(TOOLS)/bin/gotestsum" --format standard-quiet --rerun-fails=1 --rerun-fails-max-failures 8 --rerun-fails-abort-on-data-race \
		--packages "$(PACKAGES)" -- $(GO_TEST_FLAGS) $(TAGS) $(TESTFLAGS)
else
	go test $(GO_TEST_FLAGS) $(TAGS) $(TESTFLAGS) $(PACKAGES)
endif

# The episodes check how soon whole fleets recover, so no other test runs beside them.
test-faults: test-deps test-binary ## Inject each fault under load, and check every promise
	go test $(GO_TEST_FLAGS) -tags slow -parallel 2 $(TESTFLAGS) ./integration/faults

test-modules: test-deps test-binary ## Run the benchmark's smoke test and the browser test
	status=0; for module in $(NESTED_MODULES); do \
		go test -C $$module $(GO_TEST_FLAGS) -tags slow $(TESTFLAGS) ./... || status=1; \
	done; exit $$status

mutants: ## Remove each fencing rule in turn, and see the simulation fail
	go test -tags mutants -vet=off -count 1 -timeout 30m -run TestTheSimulationCatchesARemovedRule ./leases

test-deps: ## Install Valkey, PostgreSQL, MariaDB and a C compiler; with SLOW=1, Redis, MySQL and PgBouncer too
	@$(INSTALL) valkey
	@$(INSTALL) servers postgresql mariadb-server $(if $(SLOW),pgbouncer)
	@$(if $(SLOW),$(INSTALL) conda mysql mysql-server)
	@$(if $(SLOW),$(INSTALL) redis7)
	@$(if $(SLOW),$(INSTALL) conda redis6 redis-server=6.2)
	@command -v "$$(go env CC)" >/dev/null || $(INSTALL) debian gcc libc6-dev
	@command -v openssl >/dev/null || $(INSTALL) debian openssl

test-binary: test-deps
	go build -race -ldflags=-w -o "$(CORRAL_BIN)" ./cmd/corral

.PHONY: soak
DURATION := 10m
soak: test-deps test-php-deps node ## Inject faults and check every promise, for DURATION (10m)
	CORRAL_BIN= go test -tags slow ./integration/faults -v -count 1 -parallel 3 -timeout 0 -run PromisesHold -soak "$(DURATION)" $(TESTFLAGS)

# .ci/run builds these while the tests wait. Each target also installs those that it needs.
go-tools:
	@$(INSTALL) go $$(go list -C tools tool)

lint: lint-go lint-proto ## Run every linter

lint-go:
	@$(INSTALL) go github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	go vet ./...
	status=0; for module in . $(NESTED_MODULES); do \
		go vet -C $$module -tags slow,mutants ./... || status=1; \
		(cd $$module && "$(TOOLS)/bin/golangci-lint" run --allow-serial-runners --build-tags slow,mutants) || status=1; \
	done; exit $$status

lint-proto:
	@$(INSTALL) go github.com/bufbuild/buf/cmd/buf
	"$(TOOLS)/bin/buf" lint
	"$(TOOLS)/bin/buf" format --diff --exit-code

generate: generate-deps ## Generate the Go, PHP and Node code from the .proto files
	"$(TOOLS)/bin/buf" generate
	$(WITH_NODE) "$(TOOLS)/bin/buf" generate --template $(NODE_DIR)/buf.gen.yaml

generate-deps:
	@$(INSTALL) go github.com/bufbuild/buf/cmd/buf \
		google.golang.org/protobuf/cmd/protoc-gen-go google.golang.org/grpc/cmd/protoc-gen-go-grpc
	@{ command -v protoc && command -v grpc_php_plugin; } >/dev/null || $(INSTALL) debian protobuf-compiler protobuf-compiler-grpc
	go build -o "$(TOOLS)/bin/" ./cmd/protoc-gen-corral-php

check: check-generated check-tidy ## Fail if generated code or a go.mod is out of date

check-generated: generate-deps
	@fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; \
	"$(TOOLS)/bin/buf" generate --output "$$fresh"; \
	$(WITH_NODE) "$(TOOLS)/bin/buf" generate --template $(NODE_DIR)/buf.gen.yaml --output "$$fresh"; \
	{ diff -ru gen "$$fresh/gen" && diff -u {.,"$$fresh"}/internal/stored/stored.pb.go; } || \
		{ echo "The generated code is out of date: run make generate." >&2; exit 1; }

check-tidy:
	status=0; for module in . tools $(NESTED_MODULES); do go mod tidy -C $$module -diff || status=1; done; exit $$status

compat: compat-deps ## Fail if the protos, a client API or the command line break the baseline
	tools/compat check

baseline: compat-deps ## Make today's protos, APIs and command line the baseline
	tools/compat write

compat-deps:
	@$(INSTALL) go github.com/bufbuild/buf/cmd/buf golang.org/x/exp/cmd/apidiff

# The PHP and Node clients add their own prerequisites to test, lint and generate.
-include clients/php/php.mk
-include clients/node/node.mk
-include clients/node/test/next/next.mk
-include bench/bench.mk
-include deploy/deploy.mk
-include integration/manual/manual.mk
