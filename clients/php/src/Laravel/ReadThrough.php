<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Exception\RecursionException;
use Corral\Exception\UnavailableException;
use Corral\Item;
use Corral\Policy;
use Corral\Result;
use Corral\Source;
use Illuminate\Cache\Events\CacheHit;
use Illuminate\Cache\Events\CacheMissed;
use Illuminate\Cache\Events\KeyWriteFailed;
use Illuminate\Cache\Events\KeyWritten;
use Illuminate\Cache\Events\RetrievingKey;
use Illuminate\Cache\Events\WritingKey;

/**
 * One call of remember(), flexible() or keepWarm(), with the events that Laravel's own would emit.
 *
 * @internal
 */
final class ReadThrough
{
    private readonly string $name;
    private bool $missed = false;

    /** The caller has its answer, so a load from now on is a deferred refresh. */
    private bool $answered = false;

    /** @var array{mixed, ?int}|null the value and lifetime that the callback's run offered for storing */
    private ?array $offered = null;

    /**
     * @param \Closure(mixed): array{0: ?int, 1?: ?int} $lifetimes gives a value's fresh time and, for flexible(), its
     *        whole lifetime; null is forever
     * @param \Closure(class-string, mixed...): void $announce emits an event about the key
     */
    public function __construct(
        private readonly CorralStore $store,
        private readonly string $key,
        private readonly \Closure $callback,
        private readonly \Closure $lifetimes,
        private readonly \Closure $announce,
    ) {
        $this->name = $store->keys->stored($key);
    }

    /** @return array{mixed, bool} the value, and whether it came from the cache */
    public function fetch(): array
    {
        ($this->announce)(RetrievingKey::class);
        $result = $this->store->transactions->open() ? $this->peek() : $this->lease();
        if ($result === null) {
            $this->miss();

            return [($this->callback)(), false];
        }
        $cached = in_array($result->source, [Source::L1, Source::Hit, Source::Stale], true);
        if ($cached) {
            $result->value === null ? $this->miss() : ($this->announce)(CacheHit::class, $result->value);
        }
        // A stale result comes with a write when a daemon's overdue refresh ran within the call.
        $this->announceWrite($result->version !== 0);
        $this->answered = true;

        return [$result->value, $cached];
    }

    public function keepWarm(float $minFresh): bool
    {
        $rebuilt = !$this->store->transactions->open()
            && $this->store->client()->keepWarm($this->name, Policy::FOREVER, $this->load(...), $minFresh);
        $this->announceWrite($rebuilt);

        return $rebuilt;
    }

    /**
     * A transaction may see rows that nobody else ever will, so it stores nothing. Nor does it wait for a holder,
     * whose query may be waiting for the transaction's locks.
     *
     * @return Result<mixed>|null
     */
    private function peek(): ?Result
    {
        if ($this->store->transactions->outdates($this->store->client(), $this->name, $this->store->keys->tags)) {
            return null;
        }
        try {
            return $this->store->entries([$this->name])[$this->name] ?? null;
        } catch (UnavailableException) {
            return null;
        }
    }

    /** @return Result<mixed>|null null inside this same key's callback, which other stores allow */
    private function lease(): ?Result
    {
        try {
            // The real lifetime may depend on the value, so load() sets it.
            return $this->store->client()->fetch($this->name, Policy::FOREVER, function (Item $item): mixed {
                $this->miss();

                return $this->load($item);
            });
        } catch (RecursionException $recursion) {
            return $this->missed ? throw $recursion : null;
        }
    }

    private function load(Item $item): mixed
    {
        // A deferred refresh can run inside a transaction, and a callback can leave one open.
        $inTransaction = $this->store->transactions->open();
        $value = ($this->callback)();
        $lifetimes = ($this->lifetimes)($value);
        $total = end($lifetimes);
        if ($inTransaction || $this->store->transactions->open()) {
            $item->doNotStore(0);
        } elseif ($total === 0) {
            $item->doNotStore();
        } else {
            $this->describe($item, $value, $lifetimes);
            $this->offered = [$value, $total];
            ($this->announce)(WritingKey::class, $value, $total);
            if ($this->answered) {
                $this->announceWrite(true);
            }
        }

        return $value;
    }

    /** @param array{0: ?int, 1?: ?int} $lifetimes */
    private function describe(Item $item, mixed $value, array $lifetimes): void
    {
        $total = min(end($lifetimes) ?? Policy::FOREVER, Policy::FOREVER);
        $item->tag(...$this->store->keys->tags);
        if ($value === null) {
            $brief = $this->store->client()->options->policyFor($this->name)->notFoundTtl ?? 30;
            $item->ttl(min($total, $lifetimes[0] ?? $total, $brief))->notFound();

            return;
        }
        $fresh = max(0.001, min($lifetimes[0] ?? $total, $total));
        $item->ttl($fresh);
        if (count($lifetimes) > 1) {
            $item->stale($total - $fresh);
        }
    }

    private function miss(): void
    {
        if (!$this->missed && !$this->answered) {
            $this->missed = true;
            ($this->announce)(CacheMissed::class);
        }
    }

    private function announceWrite(bool $stored): void
    {
        if ($this->offered !== null) {
            ($this->announce)($stored ? KeyWritten::class : KeyWriteFailed::class, ...$this->offered);
        }
    }
}
