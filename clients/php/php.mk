# The PHP client's part of test and lint. The root Makefile includes it, and its
# generate target writes the PHP stubs along with the Go code.

PHP_DIR := clients/php
export CORRAL_EXT_GRPC := $(TOOLS)/php-grpc

# `make test-php PHPUNITFLAGS='--filter Hpack'` runs a part.
PHPUNITFLAGS :=
PHPUNIT = /usr/bin/phpunit -c $(PHP_DIR)/phpunit.xml --do-not-cache-result $(PHPUNITFLAGS)
# The adapters' tests read from Valkey directly if CORRAL_TEST_DIRECT is "on". `make test-php-current DIRECT=on` runs one pass.
DIRECT := off on
CURRENT := $(TOOLS)/php-current
# The PHP programs that tests and tools run, which the client's phpcs.xml does not list.
PHP_ELSEWHERE = $(shell find bench conformance integration tools -name '*.php')

.PHONY: test-php test-php85 test-php-deps test-php85-deps lint-php bench-php-stubs
.PHONY: test-php-direct test-php-current test-php-current-deps test-php-binary

SUITES += test-php
test: test-php-deps test-php-binary
ifdef SLOW
test test-php: $(CORRAL_EXT_GRPC)/grpc.so
SUITES += test-php85 test-php-direct test-php-current
test: test-php85-deps test-php-current-deps
endif
lint: lint-php

# Some Go tests run PHP beside the Go client.
test-go test-faults: test-php-deps

# The check of the PHP API loads the frameworks that the adapters extend.
compat-deps: test-php-deps

# These tests would not see a race report, and the detector makes a server several times as slow.
test-php test-php85 test-php-direct test-php-current test-php-binary: CORRAL_BIN := $(CURDIR)/dist/test/plain/corral
test-php-binary: test-deps
	go build -ldflags=-w -o "$(CORRAL_BIN)" ./cmd/corral

test-php: test-php-deps test-php-binary ## Run the PHP tests
	php $(PHPUNIT) $(if $(SLOW),,--exclude-group slow)

# conda-forge's PHP has no FPM, APCu, phpredis or pdo_mysql, and Debian's libraries predate it.
# A test that needs one of those is in the group system-php.
test-php85: test-php85-deps test-php-binary ## Run the PHP tests that need nothing but PHP, on PHP 8.5
	"$(TOOLS)/php85/bin/php" -d include_path=.:/usr/share/php -d error_reporting='E_ALL & ~E_DEPRECATED' \
		$(PHPUNIT) --exclude-group system-php$(if $(SLOW),,,slow)

test-php85-deps: test-php-deps
	@$(INSTALL) conda php85 php=8.5

test-php-direct: test-php-deps test-php-binary ## Run the adapters' tests with direct reads on
	CORRAL_TEST_DIRECT=on php $(PHPUNIT) --testsuite adapters --exclude-group slow

test-php-current: test-php-current-deps test-php-binary ## Run the adapters' tests and the PSR suites on the current Laravel and Symfony
	@cat "$(CURRENT)/versions"
	status=0; for direct in $(DIRECT); do \
		echo "Direct reads are $$direct."; \
		CORRAL_TEST_DIRECT=$$direct "$(CURRENT)/php" "$(CURRENT)/root/usr/bin/phpunit" -c $(PHP_DIR)/phpunit.xml \
			--testsuite adapters,current $(PHPUNITFLAGS) || status=1; \
	done; exit $$status

test-php-current-deps: test-php-deps
	@$(INSTALL) debian patchelf debian-archive-keyring
	@$(PHP_DIR)/tools/unpack-current "$(CURRENT)" php-cli php-apcu php-redis php-sqlite3 php-pgsql php-mysql php-mbstring php-xml \
		phpunit php-cache-integration-tests php-laravel-framework php-doctrine-orm php-symfony-framework-bundle php-symfony-console php-symfony-yaml

bench-php-stubs: test-php-deps test-deps build ## Time a hit through the PHP stubs against phpredis
	CORRAL_BIN="$(CURDIR)/dist/corral" php $(PHP_DIR)/bench/stubs.php

test-php-deps:
	@$(INSTALL) debian php-cli php-fpm php-apcu php-redis php-mbstring php-xml phpunit composer faketime git nginx openssl $(if $(SLOW),haproxy) \
		php-google-protobuf php-psr-log php-psr-simple-cache php-sqlite3 php-laravel-framework \
		php-pgsql php-mysql php-doctrine-orm \
		php-symfony-cache php-symfony-console php-symfony-framework-bundle php-symfony-yaml

$(CORRAL_EXT_GRPC)/grpc.so: | test-php-deps
	@$(INSTALL) debian php-dev libgrpc-dev dpkg-dev
	$(PHP_DIR)/tools/build-ext-grpc "$(CORRAL_EXT_GRPC)"

lint-php:
	@$(INSTALL) debian php-cli php-xml php-codesniffer phpmd composer
	find $(PHP_DIR) gen/php $(PHP_ELSEWHERE) -type f \( -name '*.php' -o -path '*/bin/*' \) -print0 | \
		xargs -0 -n1 php -n -d display_errors=stderr -l >/dev/null
	phpcs -q --standard=$(PHP_DIR)/phpcs.xml
	phpcs -q --standard=$(PHP_DIR)/phpcs.xml $(PHP_ELSEWHERE)
	phpmd $(PHP_DIR)/src text $(PHP_DIR)/phpmd.xml
	composer validate --no-interaction --no-plugins
