# The test of the manual's ten-minute starts, which test-go runs in the slow tier. The root Makefile includes it.

.PHONY: test-starts test-starts-deps

ifdef SLOW
test test-go: test-starts-deps
endif

test-starts: CORRAL_BIN := $(CURDIR)/dist/test/plain/corral
test-starts: test-starts-deps test-php-binary ## Follow the manual's ten-minute starts, and check its links
	go test -tags slow -vet=off -count 1 -timeout 30m $(TESTFLAGS) ./integration/manual

test-starts-deps: test-php-current-deps node20
	@$(INSTALL) debian curl
