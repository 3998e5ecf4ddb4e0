# The benchmark. The root Makefile includes it; docs/benchmarks.md explains it.

# `make bench BENCHFLAGS='--parts hits,memory'` runs a part.
BENCHFLAGS :=

.PHONY: bench bench-deps

# Without CORRAL_BIN the benchmark builds a server of its own, with no race detector.
bench: bench-deps ## Measure Corral beside its peers, into dist/bench
	go build -C bench -o ../dist/corral-bench
	CORRAL_BIN= dist/corral-bench $(BENCHFLAGS)

bench-deps:
	@$(INSTALL) valkey
	@$(INSTALL) conda mysql mysql-server
	@$(INSTALL) debian postgresql memcached php-cli php-fpm php-apcu php-redis php-pgsql php-laravel-framework php-symfony-cache

bench-deps: node bench/node/node_modules/.package-lock.json

# Its test runs every part at a tiny size.
test-modules: bench-deps

bench-deps: node bench/next/node_modules/.package-lock.json
