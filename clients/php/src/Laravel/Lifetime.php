<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Internal\Part;
use Corral\Item;
use Corral\Policy;
use Corral\Result;

/**
 * The periods of a value, in seconds.
 *
 * @internal
 */
final class Lifetime
{
    /** Clients that take a null for a hit, as the first release does, should not do so for longer. */
    private const NULL_SECONDS = 30;

    private function __construct(
        public readonly float $fresh,
        private readonly float $stale = 0,
        private readonly float $staleIfError = 0,
        private readonly float $jitter = 0,
    ) {
    }

    /** For put() and add(). Null is forever. */
    public static function exact(Policy $policy, mixed $value, ?float $seconds): self
    {
        $seconds = min($seconds ?? Policy::FOREVER, Policy::FOREVER);
        if ($value !== null) {
            return new self($seconds);
        }
        if ($policy->notFoundTtl > 0) {
            return new self(min($seconds, $policy->notFoundTtl));
        }

        // On Redis a null is never a hit, but it occupies its key, as add() and forget() show.
        return new self(min($seconds, self::NULL_SECONDS), 0, max(0, $seconds - self::NULL_SECONDS));
    }

    /** @param array{0: ?int, 1?: ?int} $times the fresh time and, for flexible(), the whole lifetime */
    public static function loaded(Policy $policy, mixed $value, array $times): self
    {
        $total = min(end($times) ?? Policy::FOREVER, Policy::FOREVER);
        $fresh = max(0.001, min($times[0] ?? $total, $total));
        if ($value === null) {
            return self::exact($policy, null, $policy->notFoundTtl > 0 ? $fresh : $total);
        }
        $stale = count($times) > 1 ? $total - $fresh : $policy->stale ?? 0;

        return new self($fresh, $stale, $policy->staleIfError ?? 0, $policy->jitter ?? 0);
    }

    /** @param Result<mixed> $entry */
    public static function left(Result $entry): self
    {
        return new self($entry->freshFor, $entry->staleFor, $entry->staleIfErrorFor);
    }

    /** For touch(). A value of flexible() stays due for its refresh when it was. */
    public function endingIn(Policy $policy, mixed $value, int $seconds): self
    {
        $fresh = min($this->fresh, $seconds);

        return $this->stale > 0 && !($policy->stale > 0)
            ? new self($fresh, $seconds - $fresh)
            : self::exact($policy, $value, $seconds);
    }

    public function after(float $seconds): self
    {
        $stale = max(0, min($this->stale, $this->fresh + $this->stale - $seconds));

        return new self(max(0, $this->fresh - $seconds), $stale, $this->staleIfError, $this->jitter);
    }

    public function freshUntil(float $until): self
    {
        $fresh = min($this->fresh, (Part::left($until) ?? INF) / 1e3);

        return new self($fresh, $this->stale, $this->staleIfError, $this->jitter);
    }

    public function isOver(): bool
    {
        return $this->fresh + $this->stale <= 0;
    }

    public function policy(): Policy
    {
        return new Policy(max(0.001, $this->fresh), $this->stale, $this->staleIfError, $this->jitter);
    }

    public function describe(Item $item): void
    {
        $item->ttl(max(0.001, $this->fresh))->stale($this->stale)->staleIfError($this->staleIfError);
        $item->jitter($this->jitter);
    }
}
