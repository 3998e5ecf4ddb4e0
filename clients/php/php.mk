# The PHP client's part of test and lint. The root Makefile includes it, and its
# generate target writes the PHP stubs along with the Go code.

PHP_DIR := clients/php
export CORRAL_EXT_GRPC := $(TOOLS)/php-grpc

# `make test-php PHPUNITFLAGS='--filter Hpack'` runs a part.
PHPUNITFLAGS :=
PHPUNIT = /usr/bin/phpunit -c $(PHP_DIR)/phpunit.xml $(PHPUNITFLAGS)

.PHONY: test-php test-php85 test-php-deps lint-php bench-php-stubs

test: test-php test-php85
lint: lint-php

# Some Go tests run PHP beside the Go client.
test-go: test-php-deps

test-php: test-php-deps test-binary $(CORRAL_EXT_GRPC)/grpc.so ## Run the PHP tests
	php $(PHPUNIT)

# conda-forge's PHP has no FPM, APCu or phpredis, and Debian's libraries predate it.
# A test that needs one of those is in the group system-php.
test-php85: test-php-deps test-binary ## Run the PHP tests that need nothing but PHP, on PHP 8.5
	@$(INSTALL) conda php85 php=8.5
	"$(TOOLS)/php85/bin/php" -d include_path=.:/usr/share/php -d error_reporting='E_ALL & ~E_DEPRECATED' \
		$(PHPUNIT) --exclude-group system-php

bench-php-stubs: test-php-deps test-deps build ## Time a hit through the PHP stubs against phpredis
	CORRAL_BIN="$(CURDIR)/dist/corral" php $(PHP_DIR)/bench/stubs.php

test-php-deps:
	@$(INSTALL) debian php-cli php-fpm php-apcu php-redis php-mbstring php-xml phpunit composer git nginx openssl \
		php-google-protobuf php-psr-log php-psr-simple-cache php-sqlite3 php-laravel-framework \
		php-symfony-cache php-symfony-console php-symfony-framework-bundle php-symfony-yaml

$(CORRAL_EXT_GRPC)/grpc.so: | test-php-deps
	@$(INSTALL) debian php-dev libgrpc-dev dpkg-dev
	$(PHP_DIR)/tools/build-ext-grpc "$(CORRAL_EXT_GRPC)"

lint-php:
	@$(INSTALL) debian php-cli php-xml php-codesniffer phpmd composer
	find $(PHP_DIR) gen/php -type f \( -name '*.php' -o -path '*/bin/*' \) -print0 | \
		xargs -0 -n1 php -n -d display_errors=stderr -l >/dev/null
	phpcs -q --standard=$(PHP_DIR)/phpcs.xml
	phpmd $(PHP_DIR)/src text $(PHP_DIR)/phpmd.xml
	composer validate --no-interaction --no-plugins
