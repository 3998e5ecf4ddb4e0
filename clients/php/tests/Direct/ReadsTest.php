<?php

declare(strict_types=1);

namespace Corral\Tests\Direct;

use Corral\Codec;
use Corral\Exception\UnavailableException;
use Corral\Item;
use Corral\Policy;
use Corral\Result;
use Corral\Source;
use Corral\Tests\Support\Process;
use Corral\Tests\Support\Wait;

/** @group system-php */
final class ReadsTest extends DirectTestCase
{
    protected function setUp(): void
    {
        parent::setUp();
        $this->start(path: '/2');
    }

    public function testEveryReadMethodHitsWithEveryServerDownButRequireFresh(): void
    {
        $client = $this->reader();
        $client->put('large', $large = random_bytes(100_000), 600, ['t']);
        $client->remember('none', 600, static fn (Item $item) => $item->notFound());
        $this->server->kill();
        self::assertSame(Source::Fallback, self::fetch($client, 'other')->source, 'this opens the breaker');
        $this->makeRenewalDue();
        $client = $this->client();
        $both = ['k' => 'v', 'large' => $large];

        self::assertSame('v', $client->remember('k', 600, self::unused()));
        self::assertSame($large, $client->get('large'));
        self::assertSame($both, $client->getMany(['k', 'other', 'large', 'none']));
        self::assertSame($both + ['none' => null], $client->rememberMany(['k', 'large', 'none'], 600, self::unused()));
        self::assertSame([Source::Hit, true], [$client->peek('k')->source, $client->peek('k')->direct]);
        $fresh = new Policy(600, requireFresh: true);
        self::assertSame(Source::Fallback, $client->fetch('k', $fresh, static fn () => 1)->source);
        $this->thrown(UnavailableException::class, static fn () => $client->peekMany(['k', 'large'], $fresh));
    }

    public function testAPartIsReadDirectlyUnlessItIsProvisional(): void
    {
        $client = $this->reader();
        $client->put('tagged', 1, 600, ['t']);
        $client->invalidate('settling', settle: 100);
        $client->remember('settling', 600, static fn () => 1);
        $this->awaitDirect($client, 'settling');
        $page = $client->fetch('page', 600, static fn (): array
            => [self::fetch($client, 'tagged')->direct, self::fetch($client, 'settling')->direct]);

        self::assertSame([[true, false], ['t']], [$page->value, $page->tags]);
        self::assertLessThanOrEqual(100, $page->freshFor);
    }

    public function testAResultIsTheOneThatAServerGives(): void
    {
        $client = $this->reader();
        $policy = new Policy(600, stale: 60, staleIfError: 30);
        self::assertFalse($client->fetch('t', $policy, static fn (Item $item) => $item->tag('a', '7') && 1)->direct);
        $direct = $client->fetch('t', $policy, self::unused());
        $served = $this->client(valkey: null)->fetch('t', $policy, self::unused());

        self::assertSame([true, false], [$direct->direct, $served->direct]);
        self::assertEqualsWithDelta((array) $served, ['direct' => false] + (array) $direct, 2.5);
        self::assertSame($served->version, $direct->version);
    }

    public function testNothingThatWasInvalidatedIsServed(): void
    {
        $client = $this->reader();
        $keys = array_map(strval(...), range(1, 150));
        $ways = [
            fn () => $client->invalidate($keys),
            fn () => $client->invalidate($keys, soft: true),
            fn () => $client->invalidate(tags: 'b'),
            fn () => $client->invalidate(tags: 'a', soft: true),
            fn () => $client->invalidateAll(),
        ];
        foreach ($ways as $invalidate) {
            $client->putMany(array_fill_keys($keys, 'v'), new Policy(600, stale: 600), ['a', 'b']);
            self::assertCount(150, array_filter(array_column($client->peekMany($keys), 'direct')));
            self::assertTrue($client->peek('1')->direct);
            $invalidate();

            self::assertSame([], $client->getMany($keys));
            self::assertNull($client->get('1'));
            self::assertNull($this->client()->get('1'), 'with no tags remembered');
        }
    }

    public function testTheLedgerIsReadAgainWhenTheRecordNamesOtherTags(): void
    {
        $client = $this->reader();
        $client->put('k', 'v', 600, ['old']);
        self::assertTrue($client->peek('k')->direct);
        $client->put('k', 'v', 600, ['new']);
        $client->invalidate(tags: 'new');

        self::assertNull($client->get('k'));
    }

    public function testDamageAndWrongTypesAreLeftToAServer(): void
    {
        $client = $this->reader();
        $redis = self::redis($this->valkey);
        $redis->select(2);
        $client->putMany(['meta' => 1, 'value' => 1, 'type' => 1], 600);
        $client->put('tagged', 1, 600, ['t']);
        $redis->hSet($this->name('meta'), 'm', 'junk');
        $redis->hSet($this->name('value'), 'v', '12');
        $redis->set($this->name('type'), 'a string');
        $redis->set($redis->keys('corral:v1:ledger:*')[0], 'a string');
        $client->put('codec', 'not serialized', new Policy(600, codec: Codec::raw()));
        $keys = ['meta', 'value', 'type', 'tagged', 'codec'];

        self::assertSame(['k' => true], array_map(
            static fn (Result $one): bool => $one->direct,
            $client->peekMany([...$keys, 'k']),
        ));
        foreach ($keys as $key) {
            self::assertSame(Source::Rebuilt, self::fetch($client, $key)->source, $key);
            self::assertTrue(self::fetch($client)->direct, "after $key");
        }
    }

    public function testAHotKeyIsRefreshedEarlyAndOnce(): void
    {
        $client = $this->reader();
        $eager = new Policy(60, beta: 1000);
        $client->remember('hot', $eager, static fn () => usleep(100_000) ?? 'old');
        $loads = 0;
        $other = $this->client(defer: static fn () => self::fail('a key that is being refreshed drew again'));
        $loader = static function () use (&$loads): string {
            $loads++;

            return 'new';
        };
        for ($reads = 0; $reads < 100; $reads++) {
            $result = $client->fetch('hot', $eager, $loader);
            self::assertSame(['old', true], [$result->value, $result->direct]);
        }
        $holder = $this->php('$corral->refresh("hot", 600, function () { mark("held"); await("go"); return "new"; });');
        $this->await('held');
        for ($reads = 0; $reads < 100; $reads++) {
            self::assertSame('old', $other->remember('hot', $eager, $loader));
        }
        $this->mark('go');
        $holder->output();
        self::assertSame([1, 0], [$client->runDeferred(), $loads], 'the refresh finds a newer value');

        $client->refresh('hot', $eager, static fn () => usleep(100_000) ?? 'old');
        Wait::until('a refresh', static function () use ($client, $eager, $loader): bool {
            $client->runDeferred();

            return $client->remember('hot', $eager, $loader) === 'new';
        });
        self::assertSame(1, $loads);
    }

    public function testEveryHitIsReportedOnceAlsoAcrossAnOutageAndAFork(): void
    {
        $this->client()->put('k', 'v', 600);
        $read = 'for ($i = 0; $i < 7; $i++) { $corral->fetch("k", 600, fn () => 0)->direct || exit(1); }';
        $this->script("$read if (pcntl_fork() === 0) { $read exit; } pcntl_wait(\$status); $read")->output();
        self::assertSame(21, $this->metric('corral_direct'));

        $this->server->kill();
        $this->makeRenewalDue();
        $this->script($read)->output();
        $this->makeRenewalDue();
        $this->script($read)->output();
        $this->server->restart();
        $this->makeRenewalDue();
        $this->script($read)->output();
        self::assertSame(21, $this->metric('corral_direct'));
        $top = new Process([getenv('CORRAL_BIN'), 'top', '--addr', $this->server->address, '--namespace', 'shop']);
        self::assertMatchesRegularExpression('/\bk\b/', $top->output());
    }

    public function testWebRequestsHitWhileTheServerIsDownAndALaterOneReportsThat(): void
    {
        $this->client()->put('k', 'v', 600, ['t']);
        $read = $this->worker(true);
        self::until('v direct', $read);
        $this->server->kill();
        for ($requests = 0; $requests < 9; $requests++) {
            $this->makeRenewalDue();
            self::assertSame('v direct', $read());
        }
        $this->server->restart();
        Wait::until('the report', function () use ($read): bool {
            $this->makeRenewalDue();
            $read('cold' . hrtime(true));

            return $this->metric('corral_direct') > 0;
        });

        self::assertEqualsWithDelta(9.5, $this->metric('corral_direct'), 0.5, 'the first may have been reported');
    }

    public function testAHostWhoseDateIsAnHourOffJudgesLifetimesAsAServerDoes(): void
    {
        $this->client()->put('k', 'v', new Policy(600, jitter: 0));
        $this->client()->put('ended', 'v', new Policy(0.001, stale: 600));
        foreach ([-3600, 3600] as $seconds) {
            $process = $this->script(
                'while (!($hit = $corral->fetch("k", 600, fn () => exit(1)))->direct) { usleep(10_000); }
                echo json_encode([time(), $hit->freshFor, $corral->peek("ended")->source->value]);',
                before: ['faketime', '--exclude-monotonic', '-f', sprintf('%+d', $seconds)],
            );

            self::assertEqualsWithDelta([time() + $seconds, 600, 'stale'], json_decode($process->output()), 60);
        }
    }

    public function testADirectHitBecomesACopyThatEndsWithAWriteOrWithItsVoucher(): void
    {
        $this->reader();
        $listener = $this->script('$corral->listener()->run();');
        $worker = $this->script(
            'while (fgets(STDIN)) {
                $got = $corral->fetch("k", 600, fn () => "loaded");
                echo "$got->value ", $got->direct ? "direct" : $got->source->value, "\n";
            }',
            'policies: ["" => new Policy(l1: true, l1Lifetime: 600)]',
        );
        $read = static fn (): string => $worker->writeLine() ?? $worker->readLine();

        self::until('v l1', $read, '/^v direct$/');
        $this->client()->put('k', 'new', 600);
        self::assertSame('new direct', $read());
        self::until('new l1', $read, '/^new direct$/');
        // No event tells of this, as none tells that a copy was read from a primary that had been replaced.
        $this->valkey->command('-n', '2', 'DEL', $this->name('k'));
        usleep(2_000_000);
        self::assertSame('loaded rebuilt', $read());
        $listener->stop();
    }

    public function testWithoutPhpredisAHostSaysSoOnceAndAsksAServer(): void
    {
        $this->client()->put('k', 'v', 600);
        $said = '';
        foreach ([1, 2] as $ignored) {
            $process = $this->php('echo $corral->get("k");', "valkey: '$this->url'");
            self::assertSame('v', $process->output());
            $said .= $process->stderr();
        }

        self::assertSame(1, substr_count($said, 'phpredis 5.3.5'), $said);
    }

    public function testADirectoryThatOthersCanWriteIsNotTrusted(): void
    {
        $this->reader();
        chmod(glob("{$this->files->path}/corral-*")[0], 0777);

        self::assertFalse(self::fetch($this->client())->direct);
        self::assertStringContainsString('mode 0700', $this->log->text);
    }
}
