<?php

declare(strict_types=1);

namespace Corral\Tests\Client;

use Corral\Client;
use Corral\Exception\RecursionException;
use Corral\Item;
use Corral\Policy;
use Corral\Source;

final class DeferredTest extends ClientTestCase
{
    public function testAStaleValueIsReturnedAndRefreshedLaterOnce(): void
    {
        $corral = $this->withStale('k');

        self::assertSame(Source::Stale, $corral->fetch('k', 60, fn () => 'new')->source);
        self::assertSame('old', $corral->remember('k', 60, fn () => 'new'));
        self::assertLessThanOrEqual(1, $corral->runDeferred());
        self::assertSame('new', $corral->get('k'));
        self::assertSame(0, $corral->runDeferred());
    }

    public function testWorkThatIsNeverRunLeavesNoLeaseHeld(): void
    {
        $this->withStale('k');
        $dropped = [];
        $this->client(defer: function (\Closure $work, string $name) use (&$dropped) {
            $dropped[$name] = $work;
        })->remember('k', 60, self::unused());

        self::assertCount(1, $dropped);
        self::assertTrue($this->client()->keepWarm('k', 60, fn () => 'new', 1));
        // By now another caller has refreshed it.
        current($dropped)();
        self::assertSame('', $this->log->text);
    }

    public function testRequireFreshRebuildsAtOnce(): void
    {
        self::assertSame(
            'new',
            $this->withStale('k')->remember('k', new Policy(60, requireFresh: true), fn () => 'new'),
        );
    }

    public function testACostlyValueNearItsEndIsRefreshedEarlyUnlessBetaIsZero(): void
    {
        $corral = $this->client();
        $corral->remember('k', 30, function () {
            usleep(300_000);

            return 'old';
        });
        $corral->remember('k', new Policy(30, beta: 0), self::unused());
        self::assertSame(0, $corral->runDeferred());

        for ($call = 0; $call < 20; $call++) {
            $corral->remember('k', new Policy(30, beta: 1000), fn () => 'new');
        }
        $corral->runDeferred();
        self::assertSame('new', $corral->get('k'));
    }

    public function testAFailedRefreshIsLoggedAndTheOthersStillRun(): void
    {
        $corral = $this->withStale('a', 'b');
        $corral->remember('a', 60, fn () => throw new \DomainException('db down'));
        $corral->remember('b', 60, fn () => 'new');
        $corral->runDeferred();

        self::assertSame("error Corral: \"a\": the deferred refresh failed: db down\n", $this->log->text);
        self::assertSame(['old', 'new'], [$corral->peek('a')->value, $corral->get('b')]);
    }

    public function testARefreshThatFetchesItsOwnKeyFails(): void
    {
        $corral = $this->withStale('k');
        $corral->remember(
            'k',
            60,
            fn () => $this->thrown(RecursionException::class, fn () => $corral->remember('k', 60, 'abs'))->getMessage(),
        );
        $corral->runDeferred();

        self::assertStringContainsString('"k"', $corral->get('k'));
    }

    public function testATagInvalidatedDuringARefreshKeepsItsResultFromBeingFresh(): void
    {
        $corral = $this->withStale('k');
        $corral->remember('k', 60, function (Item $item) {
            $this->client()->invalidate(tags: 'late');
            $item->tag('late');

            return 'outdated';
        });

        self::assertSame(1, $corral->runDeferred());
        self::assertNull($corral->get('k'));
    }

    public function testNothingOfOneRequestIsKeptForTheNext(): void
    {
        $corral = $this->withStale('k');
        $request = new \stdClass();
        $reference = \WeakReference::create($request);
        $corral->remember('k', 60, fn (Item $item) => $item->tag('first')->ttl(5000) ? $request : null);
        $corral->runDeferred();
        unset($request);
        $next = $corral->fetch('next', 60, fn () => 1);

        self::assertNull($reference->get());
        self::assertSame([], $next->tags);
        self::assertLessThanOrEqual(60, $next->freshFor);
    }

    public function testTheQueueIsBounded(): void
    {
        $keys = array_map(strval(...), range(1, 300));
        $corral = $this->withStale(...$keys);
        array_map(fn (string $key) => $corral->remember($key, 60, fn () => 'new'), $keys);

        self::assertSame(256, $corral->runDeferred());
    }

    public function testADaemonThatNeverRunsTheQueueStillRefreshes(): void
    {
        $corral = $this->withStale('k');
        $corral->remember('k', 60, self::unused());
        usleep(1_050_000);
        $corral->remember('k', 60, fn () => 'new');

        self::assertSame('new', $corral->get('k'));
    }

    public function testAScriptRefreshesAsItEndsAndAForkedChildDoesNot(): void
    {
        $corral = $this->withStale('k');
        $script = $this->php('
            $parent = getmypid();
            echo $corral->remember("k", 60, fn () => getmypid() === $parent ? "parent" : "child");
            pcntl_fork() === 0 ? exit : pcntl_wait($status);
        ');

        self::assertSame('old', $script->output());
        self::assertSame('parent', $corral->get('k'));
    }

    private function withStale(string ...$keys): Client
    {
        $corral = $this->client();
        $corral->putMany(array_fill_keys($keys, 'old'), new Policy(ttl: 600, stale: 600));
        $corral->invalidate($keys, soft: true);

        return $corral;
    }
}
