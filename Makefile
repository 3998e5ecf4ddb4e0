# `make help` lists the targets. Whatever they install goes into .tools, or comes
# from the system's packages; see tools/install.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help

TOOLS := $(CURDIR)/.tools
INSTALL := tools/install

export PATH := $(PATH):$(TOOLS)/valkey/bin
export CORRAL_BIN := $(CURDIR)/dist/test/corral

# `make test-go PACKAGES=./leases TESTFLAGS='-run Fence'` runs a part.
PACKAGES := ./...
TESTFLAGS :=

.PHONY: help demo build test test-go test-deps test-binary lint lint-go lint-proto
.PHONY: mutants generate generate-deps check check-generated check-tidy
.PHONY: compat baseline compat-deps

help: ## List the targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed 's/:.*## /|/' | awk -F'|' '{ printf "%-16s %s\n", $$1, $$2 }'

demo: ## Show a stampede with and without Corral
	go run ./cmd/corral demo

build: ## Build dist/corral
	go build -o dist/corral ./cmd/corral

test: test-go ## Install what the tests need, and run them all

# Packages take turns, since several start whole fleets and check how soon they recover.
test-go: test-deps test-binary ## Run the Go tests under the race detector
	go test -race -p 1 -timeout 30m $(TESTFLAGS) $(PACKAGES)

mutants: ## Remove each fencing rule in turn, and see the simulation fail
	go test -tags mutants -count 1 -timeout 30m -run TestTheSimulationCatchesARemovedRule ./leases

test-deps: ## Install Valkey, Redis 7 and the race detector's C compiler
	@$(INSTALL) valkey
	@$(INSTALL) redis7
	@command -v "$$(go env CC)" >/dev/null || $(INSTALL) debian gcc libc6-dev
	@command -v openssl >/dev/null || $(INSTALL) debian openssl

test-binary: test-deps
	go build -race -o "$(CORRAL_BIN)" ./cmd/corral

.PHONY: soak
DURATION := 10m
soak: test-deps test-php-deps ## Inject faults and check every promise, for DURATION (10m)
	CORRAL_BIN= go test ./integration/faults -v -count 1 -parallel 3 -timeout 0 -run PromisesHold -soak "$(DURATION)" $(TESTFLAGS)

lint: lint-go lint-proto ## Run every linter

lint-go:
	@$(INSTALL) go github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	go vet ./...
	"$(TOOLS)/bin/golangci-lint" run --allow-serial-runners

lint-proto:
	@$(INSTALL) go github.com/bufbuild/buf/cmd/buf
	"$(TOOLS)/bin/buf" lint
	"$(TOOLS)/bin/buf" format --diff --exit-code

generate: generate-deps ## Generate the Go and PHP code from the .proto files
	"$(TOOLS)/bin/buf" generate

generate-deps:
	@$(INSTALL) go github.com/bufbuild/buf/cmd/buf \
		google.golang.org/protobuf/cmd/protoc-gen-go google.golang.org/grpc/cmd/protoc-gen-go-grpc
	@{ command -v protoc && command -v grpc_php_plugin; } >/dev/null || $(INSTALL) debian protobuf-compiler protobuf-compiler-grpc
	go build -o "$(TOOLS)/bin/" ./cmd/protoc-gen-corral-php

check: check-generated check-tidy ## Fail if generated code or a go.mod is out of date

check-generated: generate-deps
	@fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; \
	"$(TOOLS)/bin/buf" generate --output "$$fresh"; \
	{ diff -ru gen "$$fresh/gen" && diff -u {.,"$$fresh"}/internal/stored/stored.pb.go; } || \
		{ echo "The generated code is out of date: run make generate." >&2; exit 1; }

check-tidy:
	go mod tidy -diff
	go mod tidy -C tools -diff

compat: compat-deps ## Fail if the protos or the exported Go API break the baseline
	tools/compat check

baseline: compat-deps ## Make today's protos and exported Go API the baseline
	tools/compat write

compat-deps:
	@$(INSTALL) go github.com/bufbuild/buf/cmd/buf golang.org/x/exp/cmd/apidiff

# The PHP client adds its own prerequisites to test, lint and generate.
-include clients/php/php.mk
-include bench/bench.mk
-include deploy/deploy.mk
