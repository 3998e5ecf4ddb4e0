# Releases, and the checks of what is in deploy/. The root Makefile includes it.

PLATFORMS := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64
# Without it, a binary has the version that Go derives from the git tag.
VERSION :=
PROMTOOL := $(or $(shell command -v promtool),$(TOOLS)/bin/promtool)

.PHONY: dist release release-version release-deps test-release lint-deploy
.PHONY: test-alerts test-browser-deps

dist: ## Build static binaries for Linux and macOS into dist/
	for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} go build -trimpath -o dist/corral-$$platform \
			-ldflags '-s -w -X github.com/corral-cache/corral/internal/version.version=$(VERSION)' ./cmd/corral; \
	done
	cd dist && $$(command -v sha256sum || echo shasum -a 256) $(PLATFORMS:%=corral-%) >SHA256SUMS

release: release-version release-deps dist node ## Build all files of the release VERSION into dist/VERSION
	$(WITH_NODE) deploy/release "$(VERSION)" "dist/$(VERSION)" $(PLATFORMS)

# These are the forms that Go, dpkg, Composer and npm all accept.
release-version:
	@[[ "$(VERSION)" =~ ^v(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}(-(alpha|beta|rc)\.[1-9][0-9]*)?$$ ]] || \
		{ echo 'Give a version such as VERSION=v1.2.3 or VERSION=v1.2.3-rc.1, not "$(VERSION)".' >&2; exit 2; }

release-deps:
	@$(INSTALL) debian buildah ca-certificates composer git php-zip

# It rebuilds the Node client, so it cannot run beside the tests that use that.
test-release: test-deps release-deps node20 ## Build a release, install each of its packages, and use them together
	@$(INSTALL) debian systemd
	$(WITH_NODE) go test -tags slow -vet=off -count 1 -timeout 30m $(TESTFLAGS) ./integration/shipping

lint: lint-deploy
lint-deploy:
	@$(INSTALL) conda deploy-lint actionlint docker-compose shellcheck
	PATH="$(TOOLS)/deploy-lint/bin:$$PATH" actionlint .github/workflows/*.yml
	"$(TOOLS)/deploy-lint/bin/docker-compose" --file deploy/compose.yaml config --quiet
	"$(TOOLS)/deploy-lint/bin/shellcheck" deploy/release deploy/debian/postinst deploy/debian/prerm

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
