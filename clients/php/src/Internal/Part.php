<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Rpc\Entry;
use Corral\Rpc\FillRequest;
use Corral\Rpc\Freshness;

/**
 * What a value passes on to a value that is built from it. Times are those of now(), and INF is never.
 *
 * @internal
 */
final class Part
{
    /**
     * @param list<string> $tags its own, and then those that it inherited
     * @param float $provisionalUntil from then on it counts as invalidated
     * @param bool $spoiled it is older than an invalidation, or was built from a value that is
     */
    public function __construct(
        public readonly array $tags = [],
        public float $freshUntil = INF,
        public float $provisionalUntil = INF,
        public bool $spoiled = false,
        public bool $notFound = false,
    ) {
    }

    /** @param Entry $entry one that has just arrived */
    public static function of(Entry $entry): self
    {
        return new self(
            $entry->tags,
            self::after($entry->freshForMs),
            self::after($entry->provisionalMs),
            $entry->freshness !== Freshness::FRESH && !$entry->expired,
            $entry->notFound,
        );
    }

    /** Adds to a Fill, which has the value's own tags and lifetimes, what the value takes from its parts. */
    public function limit(FillRequest $fill, float $now): FillRequest
    {
        [$fill->tags, $fill->inheritedTags] = [$this->tags, count($this->tags) - count($fill->tags)];
        $fill->policy->ttlMs = min($fill->policy->ttlMs, self::left($this->freshUntil, $now) ?? PHP_INT_MAX);
        $fill->provisionalMs = self::left($this->provisionalUntil, $now);

        return $fill;
    }

    /** A Put cannot say that a value is provisional. */
    public function mayBePut(): bool
    {
        return !$this->spoiled && $this->provisionalUntil === INF;
    }

    /** Milliseconds of the monotonic clock. */
    public static function now(): float
    {
        return hrtime(true) / 1e6;
    }

    public static function after(?float $milliseconds): float
    {
        return self::now() + ($milliseconds ?? INF);
    }

    /** The milliseconds until a time. The server takes no lifetime under 1. */
    public static function left(float $until, ?float $now = null): ?int
    {
        return $until === INF ? null : max(1, (int) ($until - ($now ?? self::now())));
    }
}
