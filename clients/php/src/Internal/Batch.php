<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\CorralException;
use Corral\Exception\InvalidArgumentException;
use Corral\Rpc;
use Corral\Transport\Status;

/**
 * Sends requests of one kind in as few calls as the limits allow, and answers each on its own.
 *
 * @internal
 */
final class Batch
{
    public const MAX_ITEMS = 1000;

    private const MAX_BYTES = 32 << 20;
    private const MAX_VALUE = 39 << 20;
    private const BYTES_PER_SECOND = 4 << 20;
    private const SECONDS_PER_ITEM = 0.002;

    private const KINDS = [
        'getStale' => Rpc\BatchGetStaleRequest::class,
        'acquireLease' => Rpc\BatchAcquireLeaseRequest::class,
        'fill' => Rpc\BatchFillRequest::class,
        'put' => Rpc\BatchPutRequest::class,
    ];

    /**
     * @template K of array-key
     * @param key-of<self::KINDS> $method
     * @param array<K, object> $requests
     * @param float $wait seconds that the server may spend waiting
     * @return array<K, object|CorralException>
     */
    public static function send(Gateway $gateway, string $method, array $requests, float $wait = 0.0): array
    {
        $holding = $wait > 0 ? Loading::holding($gateway->host) : [];
        $answers = $part = [];
        $bytes = 0;
        foreach ($requests as $index => $request) {
            $size = self::size($request);
            if ($size > self::MAX_VALUE) {
                $answers[$index] = new InvalidArgumentException("value: $size bytes are more than a request can carry");
                continue;
            }
            if ($part !== [] && (count($part) === self::MAX_ITEMS || $bytes + $size > self::MAX_BYTES)) {
                $answers += self::part($gateway, $method, $part, $wait + $bytes / self::BYTES_PER_SECOND, $holding);
                [$part, $bytes] = [[], 0];
            }
            $part[$index] = $request;
            $bytes += $size;
        }
        $extra = $wait + $bytes / self::BYTES_PER_SECOND;

        return $answers + ($part ? self::part($gateway, $method, $part, $extra, $holding) : []);
    }

    /** Whether the reply had no room left for this answer, so that the request must be sent again. */
    public static function leftOut(object $answer): bool
    {
        return $answer instanceof CorralException && $answer->getCode() === Status::OUT_OF_RANGE;
    }

    /**
     * @param non-empty-array<object> $requests
     * @param list<Rpc\Lease> $holding
     * @return array<object>
     */
    private static function part(Gateway $gateway, string $method, array $requests, float $extra, array $holding): array
    {
        $insist = $method === 'fill' || $method === 'put';
        try {
            if (count($requests) === 1) {
                $holding === [] || current($requests)->holding = $holding;

                return [key($requests) => $gateway->call($method, current($requests), $extra, $insist)];
            }
            $class = self::KINDS[$method];
            $batch = new $class(namespace: $gateway->options->namespace, requests: array_values($requests));
            $holding === [] || $batch->holding = $holding;
            $extra += count($requests) * self::SECONDS_PER_ITEM;
            $results = $gateway->call('batch' . ucfirst($method), $batch, $extra, $insist)->results;
        } catch (CorralException $failure) {
            return array_fill_keys(array_keys($requests), $failure);
        }
        $answers = [];
        foreach (array_keys($requests) as $position => $index) {
            $answers[$index] = $results[$position]->response ?? Gateway::exception(
                $results[$position]->error->code ?? Status::INTERNAL,
                $results[$position]->error->message ?? 'the reply lacks an item',
            );
        }

        return $answers;
    }

    private static function size(object $request): int
    {
        return strlen($request->key) + strlen($request->value ?? '') + strlen(implode('   ', $request->tags ?? []));
    }
}
