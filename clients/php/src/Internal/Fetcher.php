<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\BusyException;
use Corral\Exception\CorralException;
use Corral\Exception\InvalidArgumentException;
use Corral\Exception\RetryLaterException;
use Corral\Exception\UnavailableException;
use Corral\Item;
use Corral\Policy;
use Corral\Result;
use Corral\Rpc\Entry;
use Corral\Rpc\Freshness;
use Corral\Source;

/**
 * What a fetch does when its first read was not a plain hit.
 *
 * @internal
 */
final class Fetcher
{
    public readonly Deferred $deferred;

    private readonly Rebuild $rebuild;
    private readonly Leases $leases;

    public function __construct(
        private readonly Gateway $gateway,
        private readonly Reader $reader,
        Writer $writer,
        private readonly L1 $l1,
    ) {
        $this->deferred = new Deferred($gateway->options->defer);
        $this->rebuild = new Rebuild($gateway, $writer);
        $this->leases = new Leases($gateway, $reader, $this->rebuild);
    }

    /** @return Result<mixed> */
    public function one(
        Want $want,
        Entry|CorralException|null $read,
        int $sentAt,
        callable $loader,
        ?callable $fallback,
    ): Result {
        Loading::refuseRecursion($this->gateway->host, $want->key);
        $this->resolve([$want], [$read], $sentAt, self::single($loader));

        return $this->result($want, $fallback);
    }

    /** @return Result<mixed> of a fetch inside a loader */
    public function nested(string $key, float|Policy|null $call, callable $loader, ?callable $fallback): Result
    {
        return $this->all([$key], $call, self::single($loader), $fallback)[$key];
    }

    /**
     * @param list<string> $keys
     * @return array<array-key, Result<mixed>>
     */
    public function many(array $keys, float|Policy|null $call, callable $loader, ?callable $fallback): array
    {
        return $this->all($keys, $call, self::batched($loader), $fallback);
    }

    /** @return Result<mixed> */
    public function refresh(string $key, Policy $policy, callable $loader): Result
    {
        $want = Want::ofCaller($key, $policy->with(new Policy(requireFresh: true)));
        $this->force($want, PHP_INT_MAX, $loader, false);

        return $this->result($want, null);
    }

    /** @return Result<mixed> of a want that has its token */
    public function fill(Want $want, callable $loader): Result
    {
        $this->rebuild->run([$want], self::single($loader), Source::Pass);

        return $this->result($want, null);
    }

    /** Queues a refresh, which rebuilds the key if it then has less than $minFreshMs of fresh time left. */
    public function refreshLater(string $key, Policy $policy, int $minFreshMs, callable $loader): void
    {
        $this->defer([self::later($key, $policy, $minFreshMs)], self::single($loader));
    }

    public function keepWarm(string $key, Policy $policy, callable $loader, float $minFresh): bool
    {
        if (!($minFresh >= 0)) {
            throw new InvalidArgumentException('minFresh must be at least 0 seconds');
        }
        $want = new Want($key, $policy->with(new Policy(wait: 0)));
        $want->freshOnly = true;
        $this->force($want, Values::milliseconds($minFresh), $loader, true);
        if ($want->outcome === null || ($want->outcome instanceof BusyException && !$want->loaderThrew)) {
            return false;
        }

        return $this->result($want, null)->source === Source::Rebuilt;
    }

    /**
     * @param list<string> $keys
     * @return array<array-key, Result<mixed>>
     */
    private function all(array $keys, float|Policy|null $call, \Closure $loader, ?callable $fallback): array
    {
        array_map(fn (string $key) => Loading::refuseRecursion($this->gateway->host, $key), $keys);
        $options = $this->gateway->options;
        $all = array_map(static fn (string $key) => Want::ofCaller($key, $options->policyFor($key, $call)), $keys);
        $results = [];
        foreach (array_chunk($all, Batch::MAX_ITEMS) as $chunk) {
            $due = [];
            foreach ($chunk as $index => $want) {
                $copy = $want->outer ? null : $this->l1->result($want->key, $want->policy, $minFreshMs);
                $want->outcome = $copy?->value === null && $want->policy->reloadNull ? null : $copy;
                if ($want->outcome !== null && $minFreshMs !== null) {
                    $due[$index] = self::later($want->key, $want->policy, $minFreshMs);
                }
            }
            $wants = array_filter($chunk, static fn (Want $want): bool => !$want->outcome);
            $sentAt = hrtime(true);
            $reads = $this->reader->entries(
                array_map(static fn (Want $want): string => $want->key, $wants),
                array_column($chunk, 'policy'),
                $chunk[0]->outer !== null,
            );
            $this->resolve($wants, $reads, $sentAt, $loader, $due);
            foreach ($chunk as $want) {
                $results[$want->key] = $this->result($want, $fallback);
            }
        }

        return $results;
    }

    private function force(Want $want, int $minFreshMs, callable $loader, bool $onlyToStore): void
    {
        Loading::refuseRecursion($this->gateway->host, $want->key);
        $want->minFreshMs = $minFreshMs;
        if ($want->patience() > 0) {
            // Shows that the server answers at all, before a call with a long deadline.
            $this->reader->entry($want->key);
        }
        $this->leases->settle([$want], self::single($loader), $onlyToStore);
    }

    /**
     * @param array<int, Want> $wants
     * @param array<int, Entry|CorralException|null> $reads
     * @param array<int, Want> $due refreshes to queue along with those that the reads call for
     */
    private function resolve(array $wants, array $reads, int $sentAt, \Closure $loader, array $due = []): void
    {
        foreach ($wants as $index => $want) {
            $read = $reads[$index];
            if ($read instanceof Entry && $this->serve($want, $read, $sentAt)) {
                $due[$index] = $this->laterRefresh($want, $read);
            } elseif ($read instanceof CorralException) {
                $want->outcome = $read;
            }
        }
        $this->leases->settle(array_filter($wants, static fn (Want $want): bool => !$want->outcome), $loader);
        $cutOff = array_filter(
            $wants,
            static fn (Want $want): bool => $want->outcome instanceof UnavailableException && !$want->loaderThrew,
        );
        if ($cutOff !== []) {
            $this->leases->fallBack($cutOff, $loader);
        }
        $this->defer(array_filter($due), $loader);
    }

    /** Returns whether the entry is the answer. */
    private function serve(Want $want, Entry $entry, int $sentAt): bool
    {
        if ($entry->freshness !== Freshness::FRESH && $want->policy->requireFresh) {
            return false;
        }
        $result = $this->reader->accept($want->key, $want->policy, $entry, $sentAt);
        if ($result === null || ($result->value === null && $want->policy->reloadNull)) {
            $want->rejected[] = $entry->version;
        } elseif (!$want->saw($entry, $result, $this->gateway->host) && $entry->freshness <= Freshness::STALE) {
            $want->outcome = $result;
        }

        return $want->outcome !== null;
    }

    private function laterRefresh(Want $want, Entry $entry): ?Want
    {
        if ($entry->freshness === Freshness::FRESH && !Reader::dueEarly($entry, $want->policy)) {
            return null;
        }

        $slack = $this->reader->isDirect($entry) ? L1::REFRESH_SLACK_MS : 1;

        // A value that another caller has stored meanwhile has more time left, and is a hit.
        return self::later($want->key, $want->policy, $entry->freshForMs + $slack);
    }

    private static function later(string $key, Policy $policy, int $minFreshMs): Want
    {
        $later = new Want($key, $policy->with(new Policy(wait: 0)));
        $later->minFreshMs = $minFreshMs;

        return $later;
    }

    /** @param array<int, Want> $due */
    private function defer(array $due, \Closure $loader): void
    {
        if ($due === []) {
            return;
        }
        $name = 'corral:' . hash('xxh128', serialize([
            $this->gateway->host->prefix,
            $this->gateway->options->namespace,
            array_column($due, 'key'),
        ]));
        $this->deferred->add($name, function () use ($due, $loader): void {
            $due = array_map(static fn (Want $want): Want => clone $want, $due);
            $this->leases->settle($due, $loader, true);
            foreach ($due as $want) {
                $expected = $want->outcome instanceof RetryLaterException
                    || $want->outcome instanceof UnavailableException;
                if ($want->outcome instanceof \Throwable && ($want->loaderThrew || !$expected)) {
                    $this->gateway->options->log('error', 'the deferred refresh failed', $want->key, $want->outcome);
                }
            }
        });
    }

    /** @return Result<mixed> */
    private function result(Want $want, ?callable $fallback): Result
    {
        if ($want->outcome instanceof Result) {
            $want->outer?->add($want->part, $this->gateway->host->scope());

            return $want->outcome;
        }
        if ($fallback !== null && $want->outcome instanceof RetryLaterException && !$want->loaderThrew) {
            return new Result($fallback($want->outcome), Source::FallbackValue);
        }

        throw $want->outcome;
    }

    private static function single(callable $loader): \Closure
    {
        return static fn (array $items): array => [key($items) => $loader(current($items))];
    }

    private static function batched(callable $loader): \Closure
    {
        return static function (array $items) use ($loader): array {
            $loaded = $loader(array_column($items, 'key'), array_column($items, null, 'key'));
            $loaded = is_iterable($loaded) ? iterator_to_array($loaded) : throw new InvalidArgumentException(
                'the loader of many keys must return values by key, not ' . get_debug_type($loaded),
            );

            return array_map(
                static fn (Item $item) => array_key_exists($item->key, $loaded)
                    ? $loaded[$item->key]
                    : $item->notFound(),
                $items,
            );
        };
    }
}
