<?php

declare(strict_types=1);

namespace Corral\Tests\Transport;

use Corral\Rpc;
use Corral\Transport\Channel;
use Corral\Transport\Settings;
use Corral\Transport\StatusException;
use Corral\Transport\Stream;
use Corral\Transport\Tls;
use PHPUnit\Framework\Assert;

/** The few calls that the transport's tests make, in the test and in the programs that it starts. */
final class Calls
{
    public const TIMEOUT = 30.0;

    /** Starts a program or a web script: $calls reaches the address in its first argument, or in ?address=. */
    public const PRELUDE = 'require_once "' . __DIR__ . '/Calls.php";'
        . ' $calls = new Corral\Tests\Transport\Calls(explode(",", $_GET["address"] ?? $argv[1]));';

    public readonly Rpc\CacheServiceStub $stub;

    /** @param list<string> $addresses */
    public function __construct(array $addresses, ?Tls $tls = null, ?string $token = null, float $connectTimeout = 30)
    {
        $this->stub = new Rpc\CacheServiceStub(new Channel(new Settings($addresses, $token, $tls, $connectTimeout)));
    }

    /**
     * Lists two addresses so that this process starts with the first.
     *
     * @return list<string>
     */
    public static function inOrder(string $first, string $second, ?int $pid = null): array
    {
        return ($pid ?? getmypid()) % 2 === 0 ? [$first, $second] : [$second, $first];
    }

    public static function failure(\Closure $call): StatusException
    {
        try {
            $call();
        } catch (StatusException $failure) {
            return $failure;
        }
        Assert::fail('the call succeeded');
    }

    public function put(string $key, string $value): void
    {
        $this->stub->put(new Rpc\PutRequest(key: $key, value: $value, policy: new Rpc\Policy(600_000)), self::TIMEOUT);
    }

    public function get(string $key, float $timeout = self::TIMEOUT): ?string
    {
        return $this->stub->getStale(new Rpc\GetStaleRequest(key: $key), $timeout)->entry?->value;
    }

    /** A lease that it grants outlasts any test. */
    public function acquire(string $key, int $waitMs = 0): Rpc\AcquireLeaseResponse
    {
        $request = new Rpc\AcquireLeaseRequest(key: $key, waitMs: $waitMs, leaseTtlMs: 600_000);

        return $this->stub->acquireLease($request, self::TIMEOUT);
    }

    public function fill(string $key, string $token, string $value): void
    {
        $request = new Rpc\FillRequest(key: $key, leaseToken: $token, value: $value, policy: new Rpc\Policy(600_000));
        $this->stub->fill($request, self::TIMEOUT);
    }

    /** Acquires a cold key and holds its lease. */
    public function hold(string $key): Stream
    {
        $request = new Rpc\HoldLeaseRequest('', [new Rpc\Lease($key, $this->acquire($key)->leaseToken)], 600_000);
        $stream = $this->stub->holdLease($request, self::TIMEOUT);
        $stream->next(self::TIMEOUT) ?? throw new \RuntimeException('the lease is not held');

        return $stream;
    }
}
