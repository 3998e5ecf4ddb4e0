<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\CorralException;
use Corral\Exception\InvalidArgumentException;
use Corral\Options;
use Corral\Policy;
use Corral\Rpc\IncrementRequest;
use Corral\Rpc\InvalidateRequest;
use Corral\Rpc\PutRequest;
use Corral\Rpc\PutResponse;
use Corral\Transport\Status;

/**
 * Writes that need no lease. Each outdates this host's L1 copies, even if it fails: it may have applied.
 *
 * @internal
 */
final class Writer
{
    private const SCAN_SECONDS = 600;

    public function __construct(private readonly Gateway $gateway, private readonly L1 $l1)
    {
    }

    /**
     * @param iterable<array-key, mixed> $values
     * @param list<string> $tags
     * @return array<PutResponse>
     * @throws CorralException the first failure; other values may have been stored
     */
    public function put(iterable $values, float|Policy|null $call, array $tags, ?int $ifVersion = null): array
    {
        $tags = Text::names($tags, 'tag');
        $requests = [];
        foreach ($values as $key => $value) {
            $policy = $this->gateway->options->policyFor((string) $key, $call);
            $requests[$key] = new PutRequest(
                namespace: $this->gateway->options->namespace,
                key: Text::name((string) $key),
                value: Values::encode($value, $policy),
                policy: Values::lifetimes($policy),
                tags: $tags,
                ifVersion: $ifVersion,
                requestId: bin2hex(random_bytes(16)),
            );
        }
        $answers = Batch::send($this->gateway, 'put', $requests);
        $this->wrote(array_column($requests, 'key'));
        $failures = array_filter($answers, static fn (object $answer): bool => $answer instanceof CorralException);
        if ($failures === []) {
            return $answers;
        }
        if ($ifVersion === null) {
            $this->dropRefused($failures);
        }

        throw reset($failures);
    }

    /**
     * Invalidates the keys whose writes failed because of what they carried, so that their old values do not stay.
     *
     * @param array<CorralException> $failures by key
     */
    public function dropRefused(array $failures): void
    {
        $keys = array_keys(array_filter($failures, self::refusedValue(...)));
        try {
            $this->invalidate($keys, [], false, null);
        } catch (CorralException $failure) {
            $this->gateway->options->log('error', 'a refused write left the old value', (string) $keys[0], $failure);
        }
    }

    /** Whether a write was too large, had too many tags, or found the store full. */
    public static function refusedValue(CorralException $failure): bool
    {
        return $failure instanceof InvalidArgumentException || $failure->getCode() === Status::RESOURCE_EXHAUSTED;
    }

    /** @param list<string> $tags */
    public function increment(string $key, int $by, float|Policy|null $call, array $tags): int
    {
        $options = $this->gateway->options;
        $policy = (new Policy(ttl: Policy::FOREVER, jitter: 0))->with($options->policyFor($key, $call));
        $request = new IncrementRequest(
            namespace: $options->namespace,
            key: Text::name($key),
            delta: $by,
            policy: Values::lifetimes($policy),
            requestId: bin2hex(random_bytes(16)),
            tags: Text::names($tags, 'tag'),
        );
        try {
            return $this->gateway->call('increment', $request, insist: true)->value;
        } finally {
            $this->wrote([$request->key]);
        }
    }

    /**
     * @param list<string> $keys
     * @param list<string> $tags
     */
    public function invalidate(array $keys, array $tags, bool $soft, ?float $settle): int
    {
        $bySettle = self::bySettle($this->gateway->options, $keys, $tags, $settle);
        $existed = 0;
        try {
            foreach ($bySettle as $settleMs => $names) {
                foreach (array_chunk($names, Batch::MAX_ITEMS) as $chunk) {
                    $existed += $this->gateway->call('invalidate', new InvalidateRequest(
                        namespace: $this->gateway->options->namespace,
                        keys: array_column($chunk, 'key'),
                        tags: array_column($chunk, 'tag'),
                        soft: $soft,
                        settleMs: $settleMs,
                    ), count($chunk) * 0.002, true)->existed;
                }
            }
        } finally {
            $all = array_merge(...$bySettle);
            $this->wrote(array_column($all, 'key'), array_column($all, 'tag'));
        }

        return $existed;
    }

    /**
     * @param list<string|int> $keys
     * @param list<string|int> $tags
     * @return array<int, list<array{key: string}|array{tag: string}>> the names as they are sent, by settle time in ms
     */
    public static function bySettle(Options $options, array $keys, array $tags, ?float $settle): array
    {
        $call = $settle === null ? null : new Policy(settle: $settle);
        $bySettle = [];
        foreach (['key' => $keys, 'tag' => $tags] as $kind => $names) {
            foreach (Text::strings($names, $kind) as $name) {
                $policy = $options->policyFor($kind === 'key' ? $name : '', $call);
                $bySettle[Values::milliseconds($policy->settle)][] = [$kind => Text::name($name, $kind)];
            }
        }

        return $bySettle;
    }

    public function invalidateAll(bool $soft): void
    {
        $namespace = $this->gateway->options->namespace;
        try {
            // The scan needs a long deadline, so a small part of the job first shows that the server answers at all.
            $probe = new InvalidateRequest(namespace: $namespace, keys: ['corral:probe'], soft: $soft);
            $this->gateway->call('invalidate', $probe, insist: true);
            $request = new InvalidateRequest(namespace: $namespace, all: true, soft: $soft);
            $this->gateway->call('invalidate', $request, self::SCAN_SECONDS, true);
        } finally {
            Journal::recordOwnWrite($this->gateway->host, $this->l1, [], [], true);
        }
    }

    /**
     * @param list<string> $keys as they are sent
     * @param list<string> $tags
     */
    public function wrote(array $keys, array $tags = []): void
    {
        if ($keys !== [] || $tags !== []) {
            Journal::recordOwnWrite($this->gateway->host, $this->l1, $keys, $tags, false);
        }
    }
}
