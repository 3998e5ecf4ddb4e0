<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Codec;
use Corral\Exception\CodecException;
use Corral\Exception\CorralException;
use Corral\Exception\UnavailableException;
use Corral\Internal\Direct\DirectReader;
use Corral\Options;
use Corral\Policy;
use Corral\Result;
use Corral\Rpc\Entry;
use Corral\Rpc\Freshness;
use Corral\Rpc\GetStaleRequest;
use Corral\Source;

/**
 * Reads entries without a lease.
 *
 * Every fetch starts here. GetStale never waits, so a frozen server costs one short timeout, and it never grants,
 * so no lease is idle while a stale value is on its way to the user.
 *
 * @internal
 */
final class Reader
{
    public readonly ?DirectReader $direct;
    private ?Gateway $gateway = null;
    private ?Codec $codec = null;

    /** @var \WeakMap<Entry, int>|null the entries that were read directly, and until when their voucher was good */
    private ?\WeakMap $vouchedUntil = null;

    public function __construct(public readonly Host $host, private readonly Options $options, private readonly L1 $l1)
    {
        $this->direct = $options->valkey === null ? null : new DirectReader($host, $options);
        $this->vouchedUntil = $options->valkey === null ? null : new \WeakMap();
    }

    /** It is made on first use, since a direct hit needs none. */
    public function gateway(): Gateway
    {
        if ($this->gateway === null) {
            $this->direct === null || Preload::hit();
            $this->gateway = new Gateway($this->host, $this->options);
        }

        return $this->gateway;
    }

    public function isDirect(Entry $entry): bool
    {
        return isset($this->vouchedUntil[$entry]);
    }

    /**
     * Asks a server.
     *
     * @throws CorralException
     */
    public function entry(string $key): ?Entry
    {
        $request = new GetStaleRequest($this->options->namespace, Text::name($key));

        return ($this->gateway ?? $this->gateway())->call('getStale', $request)->entry;
    }

    /**
     * Returns whether the key is fresh, decodes and needs no early refresh. If so it sets $value.
     *
     * @param int $sentAt now
     * @param Entry|UnavailableException|null $read is set to what the read gave
     * @throws CorralException
     */
    public function hit(string $key, Policy $policy, int $sentAt, mixed &$read, mixed &$value): bool
    {
        $read = $policy->requireFresh ? null : $this->direct?->entry(Text::name($key));
        if ($read !== null) {
            $this->vouchedUntil[$read] = $this->direct->goodUntil;
        }
        try {
            $read ??= $this->entry($key);
        } catch (UnavailableException $outage) {
            $read = $outage;

            return false;
        }

        return $read?->freshness === Freshness::FRESH
            && EarlyRefresh::drawsFromMs($read->freshForMs, $read->rebuildMs, $policy->beta ?? 1) > 0
            && $this->decode($key, $policy, $read, $sentAt, $value);
    }

    /**
     * @param array<int, string> $keys
     * @param array<int, Policy> $policies of those keys
     * @param bool $asParts only a server says when a provisional value ends
     * @return array<int, Entry|CorralException|null>
     */
    public function entries(array $keys, array $policies, bool $asParts): array
    {
        $names = \array_map(Text::name(...), $keys);
        $entries = $this->direct?->entries(
            \array_filter($names, static fn (int $index) => !$policies[$index]->requireFresh, \ARRAY_FILTER_USE_KEY),
        ) ?? [];
        if ($asParts) {
            $entries = \array_filter($entries, static fn (Entry $entry): bool => $entry->provisionalMs === null);
        }
        foreach ($entries as $entry) {
            $this->vouchedUntil[$entry] = $this->direct->goodUntil;
        }
        $requests = \array_map(
            fn (string $name) => new GetStaleRequest($this->options->namespace, $name),
            \array_diff_key($names, $entries),
        );
        foreach ($requests === [] ? [] : Batch::send($this->gateway(), 'getStale', $requests) as $index => $answer) {
            if (Batch::leftOut($answer)) {
                $answer = Batch::send($this->gateway, 'getStale', [$requests[$index]])[0];
            }
            $entries[$index] = $answer instanceof CorralException ? $answer : $answer->entry;
        }

        return $entries;
    }

    /**
     * Decodes an entry, and keeps a copy if the policy asks for one.
     *
     * @param int $sentAt a time before the request that returned $entry was sent
     * @return Result<mixed>|null null if it does not decode
     */
    public function accept(string $key, Policy $policy, Entry $entry, int $sentAt): ?Result
    {
        $source = $entry->freshness === Freshness::FRESH ? Source::Hit : Source::Stale;

        return $this->decode($key, $policy, $entry, $sentAt, $value)
            ? self::result($entry, $value, $source, 0.0, $this->isDirect($entry))
            : null;
    }

    /**
     * @param list<string> $keys
     * @param int $worst the Freshness past which an entry is left out
     * @return array<array-key, Result<mixed>|CorralException> in order, without the keys that have no entry
     */
    public function peek(array $keys, ?Policy $call, int $worst = Freshness::STALE_IF_ERROR): array
    {
        $parts = Host::$loading ? Loading::parts() : null;
        $call = $parts?->policyOfPart($call ?? new Policy()) ?? $call;
        $policies = \array_map(fn (string $key) => $this->options->policyFor($key, $call), $keys);
        $found = \array_map(
            fn (string $key, Policy $policy) => $parts ? null : $this->l1->result($key, $policy),
            $keys,
            $policies,
        );
        $sentAt = \hrtime(true);
        $entries = $this->entries(\array_diff_key($keys, \array_filter($found)), $policies, $parts !== null);
        foreach ($entries as $index => $entry) {
            $usable = $entry instanceof Entry
                && $entry->freshness <= ($policies[$index]->requireFresh ? Freshness::FRESH : $worst)
                && ($parts?->takes($entry, $this->host->scope()) ?? true);
            $found[$index] = $usable ? $this->accept($keys[$index], $policies[$index], $entry, $sentAt) : $entry;
            if ($found[$index] instanceof Result) {
                $parts?->add(Part::of($entry), $this->host->scope());
            }
        }

        return \array_filter(\array_combine($keys, $found), static fn (?object $one) => $one && !$one instanceof Entry);
    }

    /** hit() for a part of a loader's value. It returns the value, or null. */
    public function hitOfPart(Parts $parts, string $key, Policy $policy, int $sentAt, mixed &$read): mixed
    {
        $read = $this->entries([$key], [$policy = $parts->policyOfPart($policy)], true)[0];
        if ($read instanceof CorralException) {
            return $read instanceof UnavailableException ? null : throw $read;
        }
        $plain = $read?->freshness === Freshness::FRESH
            && EarlyRefresh::drawsFromMs($read->freshForMs, $read->rebuildMs, $policy->beta ?? 1) > 0;
        if (!$plain || !$this->decode($key, $policy, $read, $sentAt, $value) || $value === null) {
            return null;
        }
        $parts->add(Part::of($read), $this->host->scope());

        return $value;
    }

    /** Draws for an early refresh of a fresh entry. */
    public static function dueEarly(Entry $entry, Policy $policy): bool
    {
        return EarlyRefresh::drawsFromMs($entry->freshForMs, $entry->rebuildMs, $policy->beta ?? 1) <= 0
            && EarlyRefresh::due($entry->freshForMs, $entry->rebuildMs, $policy->beta ?? 1, EarlyRefresh::draw());
    }

    /**
     * @param float $elapsed seconds since the server described the entry
     * @return Result<mixed>
     */
    public static function result(
        Entry $entry,
        mixed $value,
        Source $source,
        float $elapsed = 0.0,
        bool $direct = false,
    ): Result {
        return new Result(
            $value,
            $source,
            !$entry->notFound,
            $entry->ageMs / 1e3 + $elapsed,
            \max(0.0, $entry->freshForMs / 1e3 - $elapsed),
            $entry->staleForMs / 1e3,
            $entry->staleIfErrorForMs / 1e3,
            $entry->version,
            $entry->tags,
            $direct,
        );
    }

    private function decode(string $key, Policy $policy, Entry $entry, int $sentAt, mixed &$value): bool
    {
        try {
            $bytes = $entry->notFound ? '' : Values::unwrap($entry->value);
            $value = $entry->notFound ? null : ($policy->codec ?? $this->codec ??= Codec::serialize())->decode($bytes);
        } catch (CodecException $failure) {
            $this->options->log('warning', 'the entry counts as missing', $key, $failure);

            return false;
        }
        if ($policy->l1 && !$policy->requireFresh && $entry->freshness === Freshness::FRESH) {
            $this->l1->keep($key, $policy, $entry, $bytes, $sentAt, $this->vouchedUntil[$entry] ?? \PHP_INT_MAX);
        }

        return true;
    }
}
