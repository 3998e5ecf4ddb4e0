<?php

declare(strict_types=1);

namespace Corral;

/**
 * A value, where it came from and how long it is good for. Times are seconds.
 *
 * @template-covariant T
 */
final class Result
{
    /**
     * @param T $value null if not found
     * @param bool $found false if the loader said that the origin has nothing under the key
     * @param float $age time since the value was stored
     * @param float $freshFor fresh time left
     * @param float $staleFor stale time left once $freshFor has passed
     * @param float $staleIfErrorFor stale-if-error time left once $staleFor has passed too
     * @param int $version for put()'s $ifVersion; 0 if the value is not stored
     * @param list<string> $tags
     */
    public function __construct(
        public readonly mixed $value,
        public readonly Source $source,
        public readonly bool $found = true,
        public readonly float $age = 0.0,
        public readonly float $freshFor = 0.0,
        public readonly float $staleFor = 0.0,
        public readonly float $staleIfErrorFor = 0.0,
        public readonly int $version = 0,
        public readonly array $tags = [],
    ) {
    }

    /**
     * A Cache-Control header that lets an HTTP cache keep the value no longer than Corral would.
     * It holds the time that is left, so send no Age with it. Add "public" or "private" yourself.
     */
    public function cacheControl(): string
    {
        if ($this->version === 0) {
            return 'no-store';
        }
        $stale = (int) $this->staleFor;
        // In HTTP both periods start when the fresh time ends.
        $onError = $this->staleIfErrorFor > 0 ? (int) ($this->staleFor + $this->staleIfErrorFor) : 0;

        return 'max-age=' . (int) $this->freshFor
            . ($stale > 0 ? ", stale-while-revalidate=$stale" : '')
            . ($onError > 0 ? ", stale-if-error=$onError" : '');
    }
}
