<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Client;
use Corral\Exception\CorralException;
use Corral\Exception\UnavailableException;
use Corral\Policy;
use Corral\Result;
use Corral\Rpc;

/**
 * A fetch in two steps, for an adapter whose hits should build nothing, or that stores a load later.
 *
 * @internal
 */
final class Halves
{
    /** @param \Closure(): Fetcher $fetcher */
    public function __construct(
        private readonly Client $client,
        private readonly Reader $reader,
        private readonly L1 $l1,
        private readonly \Closure $fetcher,
    ) {
    }

    /**
     * Returns null unless the key is a plain hit.
     *
     * @param Rpc\Entry|UnavailableException|false|null $read is set to what was read, or to false if nothing was
     * @param list<string> $tags those that the entry is expected to have, which saves a direct read a round trip
     */
    public function hit(string $key, int $now, mixed &$read, array $tags = []): mixed
    {
        $tags === [] || $this->reader->direct?->expect($key, $tags);
        $policy = $this->client->options->policyFor($key);
        if (Host::$loading && $parts = Loading::parts()) {
            return $this->reader->hitOfPart($parts, $key, $policy, $now, $read);
        }
        if ($policy->l1 && $this->l1->find($key, $policy, $value, $minFreshMs)) {
            $read = false;

            return $minFreshMs === null ? $value : null;
        }

        return $this->reader->hit($key, $policy, $now, $read, $value) ? $value : null;
    }

    /** @param list<string> $tags some of those that the entry has, which may save its next read a round trip */
    public function expectAtLeast(string $key, array $tags): void
    {
        $tags === [] || $this->reader->direct?->expectAtLeast($key, $tags);
    }

    /**
     * Finishes the fetch, given the $now and $read of hit().
     *
     * @return Result<mixed>
     */
    public function miss(string $key, int $now, mixed $read, Policy $policy, callable $loader): Result
    {
        if ($read === false) {
            return $this->client->fetch($key, $policy, $loader);
        }
        $want = Want::ofCaller($key, $this->client->options->policyFor($key, $policy));

        return ($this->fetcher)()->one($want, $read, $now, $loader, null);
    }

    /**
     * Comes before a load that neither waits nor is waited for. The closure stores its result, fenced like any rebuild.
     *
     * @param int $over the version of an entry that does not count
     * @param bool $forced the load is a forced refresh, whose caller gets the result
     * @return (\Closure(callable): Result<mixed>)|null takes a loader; null if nothing can be stored
     */
    public function permit(string $key, int $over, bool $forced = false): ?\Closure
    {
        $gateway = $this->reader->gateway();
        $call = new Policy(Policy::FOREVER, requireFresh: $forced ?: null, lenient: true);
        $want = new Want($key, $gateway->options->policyFor($key, $call));
        [$want->insists, $want->passed, $want->rejected, $want->freshOnly] = [true, true, [$over], true];
        $namespace = $gateway->options->namespace;
        try {
            $answer = $gateway->call('acquireLease', $want->request($namespace, 0, true));
            if ($answer->outcome === Rpc\Outcome::GRANTED) {
                // A first-release server knows no permits, and others would wait for its lease.
                $release = new Rpc\ReleaseLeaseRequest($namespace, $want->name, $answer->leaseToken);
                $gateway->call('releaseLease', $release);
            }
        } catch (CorralException) {
            return null;
        }
        $want->leaseToken = $answer->outcome === Rpc\Outcome::PASS ? $answer->leaseToken : '';

        $want->outer = $forced ? Loading::parts() : null;

        return $want->leaseToken === '' ? null : fn (callable $loader) => ($this->fetcher)()->fill($want, $loader);
    }

    /**
     * Runs an adapter's load that takes no lease.
     *
     * @param Parts|null $parts is set to what it read
     */
    public function aside(string $key, \Closure $load, ?Parts &$parts): mixed
    {
        $policy = $this->policy($key);
        $policy = Loading::parts()?->policyOfPart($policy) ?? $policy;
        $parts = new Parts($this->scope(), [$policy], $policy->requireFresh ?? false);
        try {
            return Loading::run($load, $parts);
        } catch (\Throwable $thrown) {
            if ($outer = Loading::parts()) {
                $outer->add($parts->withoutValue([], $policy), $this->scope());
                $outer->unsent += $parts->unsent;
            }

            throw $thrown;
        }
    }

    /**
     * What an adapter's value is, given its own tags and fresh time and what its load read.
     *
     * @param list<string> $tags
     */
    public function whole(string $key, Parts $parts, array $tags, float $seconds): Part
    {
        $whole = $parts->whole(Text::names($tags, 'tag'), $this->policy($key));
        $whole->freshUntil = \min($whole->freshUntil, Part::after($seconds * 1e3));

        return $whole;
    }

    /** Makes a value that was not read from Corral a part of the running loader's. */
    public function used(Part $part): void
    {
        Loading::parts()?->add($part, $this->scope());
    }

    private function policy(string $key): Policy
    {
        return $this->client->options->policyFor($key, new Policy(lenient: true));
    }

    private function scope(): string
    {
        return $this->reader->host->scope();
    }
}
