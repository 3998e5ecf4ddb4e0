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
    public readonly Loading $loading;
    public readonly Deferred $deferred;

    private readonly Leases $leases;

    public function __construct(
        private readonly Gateway $gateway,
        private readonly Reader $reader,
        Writer $writer,
        private readonly L1 $l1,
    ) {
        $this->loading = new Loading($gateway);
        $this->deferred = new Deferred($gateway->options->defer);
        $this->leases = new Leases($gateway, $reader, new Rebuild($gateway, $writer, $this->loading));
    }

    /** @return Result<mixed> */
    public function one(
        Wanted $one,
        Entry|CorralException|null $read,
        int $sentAt,
        callable $loader,
        ?callable $fallback,
    ): Result {
        $this->loading->refuseRecursion($one->key);
        $this->resolve([$one], [$read], $sentAt, self::single($loader));

        return self::result($one, $fallback);
    }

    /**
     * @param list<string> $keys
     * @return array<array-key, Result<mixed>>
     */
    public function many(array $keys, float|Policy|null $call, callable $loader, ?callable $fallback): array
    {
        array_map($this->loading->refuseRecursion(...), $keys);
        $all = array_map(fn (string $key) => new Wanted($key, $this->gateway->options->policyFor($key, $call)), $keys);
        $results = [];
        foreach (array_chunk($all, Batch::MAX_ITEMS) as $chunk) {
            foreach ($chunk as $one) {
                $one->outcome = $this->l1->result($one->key, $one->policy);
            }
            $wanted = array_filter($chunk, static fn (Wanted $one): bool => !$one->outcome);
            $sentAt = hrtime(true);
            $reads = $this->reader->entries(array_map(static fn (Wanted $one): string => $one->key, $wanted));
            $this->resolve($wanted, $reads, $sentAt, self::batched($loader));
            foreach ($chunk as $one) {
                $results[$one->key] = self::result($one, $fallback);
            }
        }

        return $results;
    }

    /** @return Result<mixed> */
    public function refresh(string $key, Policy $policy, callable $loader): Result
    {
        $one = new Wanted($key, $policy->with(new Policy(requireFresh: true)));
        $this->force($one, PHP_INT_MAX, $loader, false);

        return self::result($one, null);
    }

    public function keepWarm(string $key, Policy $policy, callable $loader, float $minFresh): bool
    {
        if (!($minFresh >= 0)) {
            throw new InvalidArgumentException('minFresh must be at least 0 seconds');
        }
        $one = new Wanted($key, $policy->with(new Policy(wait: 0, requireFresh: true)));
        $this->force($one, Values::milliseconds($minFresh), $loader, true);
        if ($one->outcome === null || ($one->outcome instanceof BusyException && !$one->loaderThrew)) {
            return false;
        }

        return self::result($one, null)->source === Source::Rebuilt;
    }

    private function force(Wanted $one, int $minFreshMs, callable $loader, bool $onlyToStore): void
    {
        $this->loading->refuseRecursion($one->key);
        $one->minFreshMs = $minFreshMs;
        if ($one->patience() > 0) {
            // Shows that the server answers at all, before a call with a long deadline.
            $this->reader->entry($one->key);
        }
        $this->leases->settle([$one], self::single($loader), $onlyToStore);
    }

    /**
     * @param array<int, Wanted> $wanted
     * @param array<int, Entry|CorralException|null> $reads
     */
    private function resolve(array $wanted, array $reads, int $sentAt, \Closure $loader): void
    {
        $due = [];
        foreach ($wanted as $index => $one) {
            $read = $reads[$index];
            if ($read instanceof Entry && $this->serve($one, $read, $sentAt)) {
                $due[$index] = $this->laterRefresh($one, $read);
            } elseif ($read instanceof CorralException) {
                $one->outcome = $read;
            }
        }
        $this->leases->settle(array_filter($wanted, static fn (Wanted $one): bool => !$one->outcome), $loader);
        $cutOff = array_filter(
            $wanted,
            static fn (Wanted $one): bool => $one->outcome instanceof UnavailableException && !$one->loaderThrew,
        );
        if ($cutOff !== []) {
            $this->leases->fallBack($cutOff, $loader);
        }
        $this->defer(array_filter($due), $loader);
    }

    /** Returns whether the entry is the answer. */
    private function serve(Wanted $one, Entry $entry, int $sentAt): bool
    {
        if ($entry->freshness !== Freshness::FRESH && $one->policy->requireFresh) {
            return false;
        }
        $result = $this->reader->accept($one->key, $one->policy, $entry, $sentAt);
        if ($result === null) {
            $one->rejected[] = $entry->version;
        } elseif ($entry->freshness === Freshness::FRESH || $entry->freshness === Freshness::STALE) {
            $one->outcome = $result;
        } else {
            $one->reserve = $result;
        }

        return $one->outcome !== null;
    }

    private function laterRefresh(Wanted $one, Entry $entry): ?Wanted
    {
        if ($entry->freshness === Freshness::FRESH && !Reader::dueEarly($entry, $one->policy)) {
            return null;
        }
        $later = new Wanted($one->key, $one->policy->with(new Policy(wait: 0)));
        // A value that another caller has stored meanwhile has more time left, and is a hit.
        $later->minFreshMs = $entry->freshForMs + 1;

        return $later;
    }

    /** @param array<int, Wanted> $due */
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
            $due = array_map(static fn (Wanted $one): Wanted => clone $one, $due);
            $this->leases->settle($due, $loader, true);
            foreach ($due as $one) {
                $expected = $one->outcome instanceof RetryLaterException
                    || $one->outcome instanceof UnavailableException;
                if ($one->outcome instanceof \Throwable && ($one->loaderThrew || !$expected)) {
                    $this->gateway->options->log('error', 'the deferred refresh failed', $one->key, $one->outcome);
                }
            }
        });
    }

    /** @return Result<mixed> */
    private static function result(Wanted $one, ?callable $fallback): Result
    {
        if ($one->outcome instanceof Result) {
            return $one->outcome;
        }
        if ($fallback !== null && $one->outcome instanceof RetryLaterException && !$one->loaderThrew) {
            return new Result($fallback($one->outcome), Source::FallbackValue);
        }

        throw $one->outcome;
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
