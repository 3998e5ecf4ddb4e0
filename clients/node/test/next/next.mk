# The tests of the Next.js handlers in real applications. The root Makefile includes it.

.PHONY: test-next

ifdef SLOW
SUITES += test-next
endif

test-next: CORRAL_BIN := $(CURDIR)/dist/test/plain/corral
test-next: node test-deps test-php-deps test-php-binary ## Run applications on Next.js 16 and 15, each on two instances
	$(WITH_NODE) node --test-reporter=spec $(NODEFLAGS) $(NODE_DIR)/test/next/sites.test.mjs
