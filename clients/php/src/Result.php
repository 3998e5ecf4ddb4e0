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
     * @param list<string> $tags its own, and those of the cached values that it was built from
     * @param bool $direct this hit was read from Valkey, with no call to a server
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
        public readonly bool $direct = false,
    ) {
    }

    /**
     * A Cache-Control header that lets a browser keep the value for what is left of its lifetimes. Send no Age with it.
     *
     * @param bool $public let a CDN keep it too
     */
    public function cacheControl(bool $public = false): string
    {
        if ($this->freshFor + $this->staleFor + $this->staleIfErrorFor < 1) {
            return 'private, no-store';
        }
        $stale = (int) $this->staleFor;
        // In HTTP both periods start when the fresh time ends.
        $onError = (int) ($this->staleFor + $this->staleIfErrorFor);

        return ($public ? 'public' : 'private') . ', max-age=' . (int) $this->freshFor
            . ($stale > 0 ? ", stale-while-revalidate=$stale" : '')
            . ($onError > 0 ? ", stale-if-error=$onError" : '');
    }
}
