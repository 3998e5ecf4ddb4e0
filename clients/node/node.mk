# The Node client's part of test, lint and generate. The root Makefile includes it.

NODE_DIR := clients/node
# The oldest Node that the package supports, and a current one.
NODE20 := $(TOOLS)/node20/bin
NODE_CURRENT := $(TOOLS)/node-current/bin
# Go's tests run this Node, or else the one on PATH.
export CORRAL_NODE := $(NODE20)/node
WITH_NODE = PATH="$(NODE20):$$PATH"

# `make test-node NODEFLAGS=--test-name-pattern=TLS` runs a part.
NODEFLAGS :=
NODE_TESTS = $(wildcard $(NODE_DIR)/test/*.test.mjs $(if $(SLOW),$(NODE_DIR)/test/slow/*.test.mjs))
NODE_TEST = node --test --test-reporter=spec --test-timeout=240000 $(NODEFLAGS)

.PHONY: node node-deps node-tools test-node test-node-current test-node-current-deps lint-node

SUITES += test-node
test: node node-tools
ifdef SLOW
SUITES += test-node-current
test: test-node-current-deps
endif
lint: lint-node
test-go test-faults: node node-tools
generate-deps: node-tools
compat-deps: node

node: node-deps ## Build the Node client into dist/node
	@$(WITH_NODE) npm run --silent prepare

test-node test-node-current: CORRAL_BIN := $(CURDIR)/dist/test/plain/corral

test-node: node node-tools test-php-deps test-php-binary ## Run the Node client's tests, on Node 20
	$(WITH_NODE) $(NODE_TEST) $(NODE_TESTS)

test-node-current: node node-tools test-node-current-deps test-php-deps test-php-binary ## Run its quick tests on a current Node
	PATH="$(NODE_CURRENT):$$PATH" $(NODE_TEST) $(wildcard $(NODE_DIR)/test/*.test.mjs)

test-node-current-deps:
	@$(INSTALL) conda node-current 'nodejs>=24'

# Building runs tsc on the source.
lint-node: node node-tools
	$(WITH_NODE) $(NODE_DIR)/tools/node_modules/.bin/eslint --config $(NODE_DIR)/tools/eslint.config.mjs --max-warnings 0 .

node-deps: node_modules/.package-lock.json
node-tools: $(NODE_DIR)/tools/node_modules/.package-lock.json
node-deps node-tools: node20

.PHONY: node20
node20:
	@$(INSTALL) conda node20 nodejs=20

node_modules/.package-lock.json: package-lock.json | node20
	$(WITH_NODE) npm ci --ignore-scripts

%/node_modules/.package-lock.json: %/package-lock.json | node20
	cd $* && $(WITH_NODE) npm ci --ignore-scripts
