# Release binaries, and the checks of what is in deploy/. The root Makefile includes it.

PLATFORMS := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
# Without it, a binary has the version that Go derives from the git tag.
VERSION :=
PROMTOOL := $(or $(shell command -v promtool),$(TOOLS)/bin/promtool)

.PHONY: dist test-alerts test-browser-deps

dist: ## Build static binaries for Linux and macOS into dist/
	for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} go build -trimpath -o dist/corral-$$platform \
			-ldflags '-s -w -X github.com/corral-cache/corral/internal/version.version=$(VERSION)' ./cmd/corral; \
	done
	cd dist && $$(command -v sha256sum || echo shasum -a 256) $(PLATFORMS:%=corral-%) >SHA256SUMS

SUITES += test-alerts
test: $(PROMTOOL)
test-modules: test-browser-deps
ifdef SLOW
test-deps: $(TOOLS)/bin/prometheus
endif

test-alerts: $(PROMTOOL) ## Check and test the alert rules
	"$(PROMTOOL)" check rules deploy/alerts.yml
	"$(PROMTOOL)" test rules deploy/alerts_test.yml

test-browser-deps:
	@command -v chromium >/dev/null || $(INSTALL) debian chromium

$(TOOLS)/bin/promtool $(TOOLS)/bin/prometheus:
	@$(INSTALL) promtool
