<?php

declare(strict_types=1);

namespace Corral\Tests\Current;

use Corral\Exception\UnavailableException;
use Corral\Tests\Laravel\Job;
use Corral\Tests\Laravel\RedisTestCase;
use Illuminate\Bus\DebounceLock;
use Illuminate\Cache\Console\ClearCommand;
use Illuminate\Cache\Events\CacheFailedOver;
use Illuminate\Cache\Repository;
use Illuminate\Foundation\Console\AboutCommand;
use Illuminate\Support\Facades\Artisan;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\Event;

/** What only a current Laravel builds round a store. */
final class LaravelWrappersTest extends RedisTestCase
{
    public function testEveryWrapperTakesTheLease(): void
    {
        $caches = [Cache::memo(), Cache::store('over corral'), Cache::memo('over corral')];
        $tagged = Cache::store('over corral')->tags('t');
        foreach ([...$caches, $tagged] as $number => $cache) {
            foreach (['remember' => [60], 'rememberForever' => [], 'flexible' => [[60, 90]]] as $method => $ttl) {
                $key = "$method$number";
                $name = var_export($cache === $tagged ? $tagged->taggedItemKey($key) : $key, true);
                $look = fn (): string => $this->worker("echo Cache::client()->remember(
                    $name, new Corral\Policy(60, wait: 0), fn () => 'free', fn () => 'held');")->output();

                self::assertSame('held', $cache->$method($key, ...[...$ttl, $look]), $key);
                self::assertSame('held', $cache->$method($key, ...[...$ttl, self::unused()]));
            }
        }
    }

    public function testACallbackReadsAMemoizedValueOnceMore(): void
    {
        $memo = Cache::memo();
        $reads = [
            'get' => static fn () => $memo->get('k'),
            'many' => static fn () => $memo->many(['k'])['k'],
            'remember' => static fn () => $memo->remember('k', 60, self::unused()),
        ];
        foreach ($reads as $how => $read) {
            $memo->put('k', 'old');
            $read();
            Cache::put('k', 'new');
            $page = static fn (): array => [$read(), Cache::put('k', 'newer'), $read()];

            self::assertSame(['old', ['new', true, 'new']], [$read(), Cache::remember($how, 60, $page)], $how);
        }
    }

    public function testWrappersGiveWhatTheyGiveOverRedis(): void
    {
        $events = [];
        Event::listen('Illuminate\Cache\Events\*', static function (string $name) use (&$events): void {
            $events[] = $name;
        });
        $calls = static function (Repository $cache, Repository $under) use (&$events): array {
            $events = [];
            $under->flush();

            return [
                $cache->remember('k', 60, static fn () => 'a'), $under->put('k', 'b'),
                $cache->remember('k', 60, self::unused()), $under->put('k', 'c'),
                $cache->remember('k', 60, self::unused()), $cache->get('k'), $cache->forget('k'),
                $cache->remember('k', 60, static fn () => null), $cache->sear('k', static fn () => 'd'),
                $cache->flexible('f', [60, 90], static fn () => 'e'), $cache->flexible('f', [60, 90], self::unused()),
                $events,
            ];
        };

        foreach ([Cache::memo(...), static fn (string $name) => Cache::store("over $name")] as $wrap) {
            self::assertSame($calls($wrap('redis'), Cache::store('redis')), $calls($wrap('corral'), Cache::store()));
        }
    }

    public function testTheFailoverDriverFailsOver(): void
    {
        $this->server = self::startServer();
        $both = ['driver' => 'failover', 'stores' => ['corral', 'file']];
        $this->boot([], ['cache' => ['stores' => ['both' => $both]]]);
        $failovers = 0;
        Event::listen(CacheFailedOver::class, static function () use (&$failovers): void {
            $failovers++;
        });
        Cache::store('file')->put('k', 'from the file');
        $this->server->kill();
        $cache = Cache::store('both');

        self::assertSame(['from the file', ['k' => 'from the file']], [$cache->get('k'), $cache->many(['k'])]);
        self::assertSame([true, true, 3], [$cache->put('p', 1, 60), $cache->add('n', 2, 60), $cache->increment('n')]);
        foreach (['remember' => 60, 'flexible' => [60, 90]] as $method => $ttl) {
            self::assertSame('loaded', $cache->$method($method, $ttl, static fn () => 'loaded'));
            self::assertSame('loaded', $cache->$method($method, $ttl, self::unused()));
        }
        self::assertSame([1, 1, null], [$failovers, Cache::store('file')->get('p'), Cache::get('k')]);
    }

    public function testAMemoizedAddThrowsInAnOutage(): void
    {
        $this->server = self::startServer();
        $this->boot();
        self::assertSame([true, false], [Cache::memo()->add('k', 1, 60), Cache::memo()->add('k', 2, 60)]);
        $this->server->kill();

        self::thrown(UnavailableException::class, static fn () => Cache::memo()->add('other', 1, 60));
    }

    public function testADebouncedJobKeepsItsNewestOwnerThroughAnOutage(): void
    {
        $this->server = self::startServer();
        $this->boot();
        $lock = new DebounceLock(Cache::store());
        $lock->acquire(new Job('k'), 10);
        $this->server->kill();

        $newest = $lock->acquire(new Job('k'), 10)['owner'];

        self::assertSame($newest, $lock->getCurrentOwner(new Job('k')));
    }

    public function testTheConsoleClearsLocksAndDescribesTheStore(): void
    {
        Cache::put('k', 'v');
        Cache::lock('l', 600)->get();
        Artisan::registerCommand(new ClearCommand($this->app['cache'], $this->app['files']));
        $this->app->instance('composer', new \Illuminate\Support\Composer($this->app['files']));
        Artisan::registerCommand(new AboutCommand($this->app['composer']));

        self::assertSame(0, Artisan::call('cache:clear', ['--locks' => true]));
        self::assertSame([true, 'v'], [Cache::lock('l', 600)->get(), Cache::get('k')]);
        Artisan::call('about', ['--only' => 'corral', '--json' => true]);
        self::assertSame($this->server->address, json_decode(Artisan::output(), true)['corral']['address']);
    }
}
