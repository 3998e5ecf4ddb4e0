<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\RecursionException;
use Corral\Rpc\Lease;

/**
 * A loader that is running in this process, through any client.
 *
 * @internal
 */
final class Loading
{
    private const MAX_HOLDING = 10_000;

    /** @var array<int, self> oldest first */
    private static array $running = [];

    private readonly ?self $around;

    /** Only its id, so that a fiber that is abandoned inside the loader is still destroyed, which ends the loader. */
    private readonly int $fiber;

    /**
     * @param Parts|null $parts null if what it reads is no part of anything
     * @param array<array-key, Want> $wants by key
     */
    private function __construct(
        private readonly ?Parts $parts,
        private readonly ?Host $host,
        private readonly array $wants,
    ) {
        $this->around = self::current();
        $this->fiber = self::fiber();
    }

    /** @param array<Want> $wants those that $load is for, with their client's host */
    public static function run(\Closure $load, ?Parts $parts, ?Host $host = null, array $wants = []): mixed
    {
        $loading = new self($parts, $host, array_column($wants, null, 'key'));
        self::$running[spl_object_id($loading)] = $loading;
        Host::$loading = true;
        try {
            return $load();
        } finally {
            unset(self::$running[spl_object_id($loading)]);
            Host::$loading = self::$running !== [];
        }
    }

    /** Runs $read so that nothing that it reads is a part of the loader around it. */
    public static function apart(\Closure $read): mixed
    {
        return Host::$loading ? self::run($read, null) : $read();
    }

    /** What a value that is read now is added to. */
    public static function parts(): ?Parts
    {
        return self::current()?->parts;
    }

    /** exit() inside a loader skips the bookkeeping, yet shutdown functions still run. */
    public static function forget(): void
    {
        [self::$running, Host::$loading] = [[], false];
    }

    /** @throws RecursionException */
    public static function refuseRecursion(Host $host, string $key): void
    {
        foreach (self::$running as $loading) {
            if (isset($loading->wants[$key]) && $loading->host->scope() === $host->scope()) {
                throw new RecursionException('the loader of ' . Text::quote($key) . ' asks for that same key');
            }
        }
    }

    /** @return list<Lease> the leases of this deployment that a wait would now hold up, innermost first */
    public static function holding(Host $host): array
    {
        $leases = [];
        for ($loading = self::current(); $loading !== null; $loading = $loading->around) {
            foreach ($loading->host?->addresses === $host->addresses ? $loading->wants : [] as $want) {
                if ($want->leaseToken !== '' && !$want->passed) {
                    $leases[] = new Lease($want->name, $want->leaseToken, $loading->host->options->namespace);
                }
            }
        }

        return array_slice($leases, 0, self::MAX_HOLDING);
    }

    /** A fiber with no loader of its own is taken to work for the newest. */
    private static function current(): ?self
    {
        foreach (array_reverse(self::$running) as $loading) {
            if ($loading->fiber === self::fiber()) {
                return $loading;
            }
        }

        return end(self::$running) ?: null;
    }

    private static function fiber(): int
    {
        return \Fiber::getCurrent() === null ? 0 : spl_object_id(\Fiber::getCurrent());
    }
}
