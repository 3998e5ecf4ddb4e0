<?php

declare(strict_types=1);

namespace Corral;

use Corral\Exception\InvalidArgumentException;
use Corral\Internal\Text;

/** Lets a loader say how its result is stored. Times are seconds. */
final class Item
{
    /** @var array<array-key, string> */
    private array $tags = [];
    private bool $found = true;
    private ?float $ttl = null;
    private ?float $pass = null;

    public function __construct(public readonly string $key, private Policy $policy = new Policy())
    {
    }

    /** Adds tags. An invalidation of one since the rebuild began outdates the result. */
    public function tag(string ...$tags): self
    {
        foreach ($tags as $tag) {
            $name = Text::name($tag, 'tag');
            $this->tags[$name] = $name;
        }

        return $this;
    }

    /** Sets how long the result is fresh. With 0 or less it is not stored. */
    public function ttl(float $seconds): self
    {
        $this->ttl = is_nan($seconds) ? throw new InvalidArgumentException('ttl must be a number') : $seconds;

        return $this;
    }

    public function stale(float $seconds): self
    {
        $this->policy = $this->policy->with(new Policy(stale: $seconds));

        return $this;
    }

    public function staleIfError(float $seconds): self
    {
        $this->policy = $this->policy->with(new Policy(staleIfError: $seconds));

        return $this;
    }

    public function jitter(float $share): self
    {
        $this->policy = $this->policy->with(new Policy(jitter: $share));

        return $this;
    }

    /**
     * Says that the origin has nothing under this key. Callers get null, and that answer is kept for a short time.
     *
     * @return null so that a loader can end with `return $row ?? $item->notFound();`
     */
    public function notFound(): mixed
    {
        $this->found = false;

        return null;
    }

    /**
     * Returns the result to this caller only.
     *
     * @param float $pass for this long other callers load for themselves, all at once; with 0 the next takes the lease
     */
    public function doNotStore(float $pass = 1.0): self
    {
        $this->pass = $pass >= 0 && $pass <= 3600
            ? $pass
            : throw new InvalidArgumentException('pass must be from 0 to 3600 seconds');

        return $this;
    }

    /**
     * What the loader decided. The policy is null if nothing is to be stored. After doNotStore() the ttl is 0.
     *
     * @internal
     * @return array{policy: ?Policy, ttl: float, pass: float, found: bool, tags: list<string>}
     */
    public function decision(): array
    {
        $policy = $this->policy;
        $ttl = $this->ttl ?? ($this->found ? $policy->ttl : min($policy->ttl, $policy->notFoundTtl ?? 30));
        $stale = $this->found ? null : 0;

        return [
            'policy' => $this->pass === null && $ttl >= 0.001 ? $policy->with(new Policy($ttl, $stale, $stale)) : null,
            'ttl' => $this->pass === null ? (float) $ttl : 0.0,
            'pass' => $this->pass ?? 1.0,
            'found' => $this->found,
            'tags' => array_values($this->tags),
        ];
    }
}
