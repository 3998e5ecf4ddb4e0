<?php

declare(strict_types=1);

namespace Corral\Tests\Laravel;

use Corral\Exception\UnavailableException;
use Corral\Tests\Support\CorralServer;
use Illuminate\Cache\RateLimiter;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\DB;

final class OutageTest extends LaravelTestCase
{
    protected function setUp(): void
    {
        parent::setUp();
        $this->server = CorralServer::start();
        $this->boot();
    }

    public function testReadsMissAndCallbacksRun(): void
    {
        Cache::put('k', 'cached');
        $this->server->kill();
        $load = static fn () => 'loaded';

        foreach ([Cache::store(), Cache::tags('t')] as $cache) {
            self::assertSame(['d', false], [$cache->get('k', 'd'), $cache->has('k')]);
            self::assertSame(['k' => null], $cache->many(['k']));
            self::assertSame('loaded', $cache->remember('k', 60, $load));
            self::assertSame('loaded', $cache->rememberForever('k', $load));
            self::assertSame('loaded', $cache->flexible('k', [60, 120], $load));
            self::assertSame('loaded', DB::transaction(static fn () => $cache->remember('k', 60, $load)));
        }
    }

    /** @dataProvider writes */
    public function testAWriteIsLoggedAndReturnsFalseOrThrowsIfAskedTo(string $method, mixed ...$arguments): void
    {
        $this->server->kill();

        self::assertFalse(Cache::$method(...$arguments));
        self::assertStringContainsString('ERROR: Corral: "k": the write failed', $this->log());
        $this->boot(['throw' => true]);
        self::thrown(UnavailableException::class, static fn () => Cache::$method(...$arguments));
    }

    /** @return list<list<mixed>> */
    public static function writes(): array
    {
        return [
            ['put', 'k', 1, 60], ['putMany', ['k' => 1], 60], ['forever', 'k', 1], ['add', 'k', 1, 60],
            ['increment', 'k'], ['decrement', 'k'], ['touch', 'k', 60],
        ];
    }

    public function testInvalidationsThrow(): void
    {
        $this->server->kill();

        self::thrown(UnavailableException::class, static fn () => Cache::forget('k'));
        self::thrown(UnavailableException::class, static fn () => Cache::pull('k'));
        self::thrown(UnavailableException::class, static fn () => Cache::put('k', 1, 0));
        self::thrown(UnavailableException::class, static fn () => Cache::flush());
        self::thrown(UnavailableException::class, static fn () => Cache::tags('t')->flush());
        self::thrown(UnavailableException::class, static fn () => Cache::keepWarm('k', 60, self::unused(), 10));
    }

    public function testTheRateLimiterLetsRequestsThroughAndLocksStillWork(): void
    {
        $this->server->kill();
        $limiter = new RateLimiter(Cache::store());
        $limiter->hit('ip');

        self::assertFalse($limiter->tooManyAttempts('ip', 1));
        self::assertSame([true, false], [Cache::lock('l', 60)->get(), Cache::lock('l', 60)->get()]);
    }

    public function testMaintenanceModeDoesNotLiftEvenForANewProcess(): void
    {
        Cache::put('illuminate:foundation:down', ['status' => 503]);
        Cache::flush();
        $this->server->kill();

        self::assertSame('1', $this->worker('echo Cache::has("illuminate:foundation:down");')->output());
        self::assertTrue(Cache::forget('illuminate:foundation:down'));
        self::assertFalse(Cache::has('illuminate:foundation:down'));
    }

    public function testWithNoLockStoreASignalKeepsItsLastValueOrThrows(): void
    {
        $this->boot(['lock_store' => null]);
        Cache::forever('illuminate:foundation:down', 'down');
        Cache::many(['illuminate:foundation:down', 'illuminate:queue:restart']);
        $this->server->kill();

        self::assertSame('down', Cache::get('illuminate:foundation:down'));
        self::assertNull(Cache::get('illuminate:queue:restart'));
        self::thrown(UnavailableException::class, static fn () => Cache::get('illuminate:schedule:paused'));
        self::thrown(UnavailableException::class, static fn () => Cache::forever('illuminate:queue:restart', 1));
    }
}
