<?php

declare(strict_types=1);

namespace Corral;

use Corral\Exception\InvalidArgumentException;

/**
 * How a key is stored and fetched. Times are seconds.
 *
 * A field left null comes from the policy of the key's longest prefix that sets it, or else is the default.
 */
final class Policy
{
    /** Ten years. Longer lifetimes are cut to it. */
    public const FOREVER = 315_360_000;

    /**
     * @param float|null $ttl how long the value is fresh
     * @param float|null $stale how long after that it is served while one caller rebuilds it (0)
     * @param float|null $staleIfError how long after that it is served in place of an error (0)
     * @param float|null $jitter the largest share of $ttl that is taken off at random (0.1)
     * @param float|null $notFoundTtl how long "not found" is kept, if that is less than $ttl (30)
     * @param float|null $beta how eagerly a fresh value is rebuilt early; 0 for never (1)
     * @param float|null $wait the longest wait for another caller's rebuild, at most 60 (30)
     * @param float|null $maxHold the longest that a rebuild keeps its lease, at most 3,600 (300)
     * @param int|null $maxWaiters do not wait when this many already do on the same server; 0 for no limit
     * @param string|null $pool the pool that rebuilds count against; '' for none
     * @param int|null $poolLimit how many rebuilds of that pool may run at once, fleet-wide
     * @param bool|null $requireFresh never take a stale value or an L1 copy
     * @param bool|null $l1 keep copies in APCu while this host's listener runs
     * @param float|null $l1Lifetime the longest life of such a copy (10)
     * @param float|null $settle the settle time of an invalidation, at most 3,600 (0)
     * @param Codec|null $codec how values become bytes (Codec::serialize())
     * @param bool|null $compress gzip values of 1 KiB or more when writing
     * @param (\Closure(\Throwable): bool)|null $isAnswer true for a loader's exception that is an answer, such as
     *        "forbidden", and no fault of the origin: it starts no back-off, and no stale value hides it
     * @param bool|null $retryLater whether a caller gets BusyException and FailingException. If not, it runs its own
     *        loader, within the host's maxFallbacks. True, but see $lenient.
     * @param bool|null $lenient internal, for framework adapters: $retryLater is false by default, unless $wait,
     *        $maxWaiters or $pool asks for BusyException, and a load without a lease is stored too
     * @param bool|null $reloadNull internal, for Laravel: a stored null is only for the callers that waited for it
     * @param bool|null $inTurn internal, for Symfony: callers that were refused load a key one at a time on each host
     * @param bool|null $endWithParts the value is fresh for no longer than the cached values that its loader read
     * @param bool|null $inheritTags the value takes their tags. True, but false in the Laravel and Symfony adapters.
     * @SuppressWarnings(PHPMD.CyclomaticComplexity) one flat check a field; a loop costs every web request more
     */
    public function __construct(
        public readonly ?float $ttl = null,
        public readonly ?float $stale = null,
        public readonly ?float $staleIfError = null,
        public readonly ?float $jitter = null,
        public readonly ?float $notFoundTtl = null,
        public readonly ?float $beta = null,
        public readonly ?float $wait = null,
        public readonly ?float $maxHold = null,
        public readonly ?int $maxWaiters = null,
        public readonly ?string $pool = null,
        public readonly ?int $poolLimit = null,
        public readonly ?bool $requireFresh = null,
        public readonly ?bool $l1 = null,
        public readonly ?float $l1Lifetime = null,
        public readonly ?float $settle = null,
        public readonly ?Codec $codec = null,
        public readonly ?bool $compress = null,
        public readonly ?\Closure $isAnswer = null,
        public readonly ?bool $retryLater = null,
        /** @internal */
        public readonly ?bool $lenient = null,
        /** @internal */
        public readonly ?bool $reloadNull = null,
        /** @internal */
        public readonly ?bool $inTurn = null,
        public readonly ?bool $endWithParts = null,
        public readonly ?bool $inheritTags = null,
    ) {
        $ttl === null || self::check('ttl', $ttl, 0.001);
        $stale === null || self::check('stale', $stale, 0);
        $staleIfError === null || self::check('staleIfError', $staleIfError, 0);
        $jitter === null || self::check('jitter', $jitter, 0, 1);
        $notFoundTtl === null || self::check('notFoundTtl', $notFoundTtl, 0);
        $beta === null || self::check('beta', $beta, 0, 1000);
        $wait === null || self::check('wait', $wait, 0, 60);
        $maxHold === null || self::check('maxHold', $maxHold, 0.001, 3600);
        $maxWaiters === null || self::check('maxWaiters', $maxWaiters, 0, 1e9);
        $poolLimit === null || self::check('poolLimit', $poolLimit, 1, 1e9);
        $l1Lifetime === null || self::check('l1Lifetime', $l1Lifetime, 0, 3600);
        $settle === null || self::check('settle', $settle, 0, 3600);
    }

    /** Returns this policy with the fields that $other sets replaced. */
    public function with(self $other): self
    {
        $fields = (array) $this;
        foreach ((array) $other as $name => $value) {
            if ($value !== null) {
                $fields[$name] = $value;
            }
        }

        return new self(...$fields);
    }

    private static function check(string $name, int|float $value, float $least, float $most = \INF): void
    {
        if (!($value >= $least && $value <= $most)) {
            $allowed = $most === \INF ? "at least $least" : "from $least to $most";

            throw new InvalidArgumentException("$name must be $allowed, not " . \var_export($value, true));
        }
    }
}
