<?php

declare(strict_types=1);

namespace Corral\Tests\Client;

use Corral\Client;
use Corral\Exception\BusyException;
use Corral\Exception\UnavailableException;
use Corral\Options;
use Corral\Policy;
use Corral\Source;
use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Fpm;
use Corral\Tests\Support\Valkey;
use Corral\Tests\Support\Wait;

final class OutageTest extends ClientTestCase
{
    /** Counts attempts to reach the server: the trace context is asked for once for each. */
    private const COUNTING = 'timeout: 0.3, traceparent: fn () => mark("sent")';

    protected function setUp(): void
    {
        parent::setUp();
        $this->server = CorralServer::start();
    }

    public function testReadsFallBackAndEverythingElseThrows(): void
    {
        $this->server->kill();
        $corral = $this->client();
        $result = $corral->fetch('k', 60, fn () => 'loaded', fn () => 'unused');

        self::assertSame(['loaded', Source::Fallback], [$result->value, $result->source]);
        self::assertSame(['a' => 1, 'b' => null], $corral->rememberMany(['a', 'b'], 60, fn () => ['a' => 1]));
        self::assertSame(['none', []], [$corral->get('k', 'none'), $corral->getMany(['a', 'b'])]);
        self::assertSame(1, substr_count($this->log->text, 'warning Corral: a call failed'));
        $calls = [
            fn () => $corral->peek('k'),
            fn () => $corral->put('k', 1, 60),
            fn () => $corral->putMany([1, 2], 60),
            fn () => $corral->increment('k'),
            fn () => $corral->invalidate('k'),
            fn () => $corral->invalidateAll(),
            fn () => $corral->refresh('k', 60, self::unused()),
            fn () => $corral->keepWarm('k', 60, self::unused(), 10),
            fn () => $corral->subscribe(),
        ];
        array_map(fn (\Closure $call) => $this->thrown(UnavailableException::class, $call), $calls);
    }

    public function testAnotherClientOnTheHostTellsTheServerOfFallbacksOnce(): void
    {
        $this->server->kill();
        array_map(fn (string $key) => $this->client()->remember($key, 60, fn () => 1), ['a', 'b', 'c']);
        $this->server->restart();
        $corral = $this->client();
        Wait::until('a write', static function () use ($corral): bool {
            try {
                $corral->put('k', 1, 60);
            } catch (UnavailableException) {
                return false;
            }

            return true;
        });
        $corral->put('k', 2, 60);

        self::assertStringContainsString("\ncorral_client_fallbacks_total 3\n", $this->server->admin('/metrics'));
    }

    /** @group system-php */
    public function testAPageWithTwentyCallsPaysAFrozenServerOneShortTimeout(): void
    {
        $fpm = Fpm::start();
        $fpm->get($this->page($fpm, '$corral->get("connected");'));
        $this->server->freeze();
        // The page outlasts the breaker's cool-down. With a deadline as long as its wait, it would outlast the test's.
        $request = $fpm->send($this->page($fpm, 'foreach (range(1, 20) as $key) {
            echo $corral->remember("$key", new Policy(60, wait: 60), function () { usleep(80000); return "."; });
            try { $corral->invalidate("$key"); } catch (Corral\Exception\UnavailableException) { echo "!"; }
        } mark("done");', self::COUNTING));
        $this->await('done');

        self::assertSame(str_repeat('.!', 20), $request->body());
        // One call, whose timeout has room for three attempts.
        self::assertContains(count($this->marks('sent')), [1, 2, 3]);
    }

    /** @group slow */
    public function testAWaiterFallsBackSoonAfterItsServerFreezes(): void
    {
        $this->client()->remember('k', 60, function () use (&$output) {
            $waiter = $this->php(
                'echo $corral->remember("k", new Policy(60, wait: 60), fn () => "loaded");',
                'timeout: 2',
            );
            CorralServer::awaitWaiters(1, $this->server);
            $this->server->freeze();
            try {
                $output = $waiter->output(2 * 2);
            } finally {
                $this->server->thaw();
            }
        });

        self::assertSame('loaded', $output);
    }

    /** @group slow */
    public function testABatchWhoseServerStopsAfterSomeOfItsKeysLandedWaitsOnAnother(): void
    {
        $valkey = Valkey::start();
        $servers = array_map(static fn () => CorralServer::start(['--valkey', $valkey->url]), range(1, 3));
        $this->server = $servers[2];
        $corral = $this->client();
        $corral->remember('late', 60, function () use ($corral, $servers, &$waiter) {
            $corral->remember('early', 60, function () use ($servers, &$waiter) {
                $both = "{$servers[0]->address},{$servers[1]->address}";
                $waiter = $this->php("echo implode(' ', Client::connect('$both',"
                    . ' $corral->options)->rememberMany(["early", "late"], 60, fn () => ["late" => "loaded"]));');
                CorralServer::awaitWaiters(1, $servers[0], $servers[1]);

                return 'built';
            });
            // No metric shows when the batch has taken the early key.
            usleep(300_000);
            $first = preg_match('/^corral_waiters\S* [1-9]/m', $servers[0]->admin('/metrics'));
            [$stopping, $other] = $first ? $servers : [$servers[1], $servers[0]];
            $stopping->process->signal(SIGTERM);
            CorralServer::awaitWaiters(1, $other);

            return 'built';
        });

        self::assertSame('built built', $waiter->output());
    }

    /** @group slow */
    public function testAWaitForALiveServerOutlastsManyTimeouts(): void
    {
        $this->client()->remember('k', 60, function () use (&$waiter) {
            $waiter = $this->php('echo $corral->remember("k", 60, fn () => "loaded");', 'timeout: 1');
            CorralServer::awaitWaiters(1, $this->server);
            sleep(5);

            return 'built';
        });

        self::assertSame('built', $waiter->output());
    }

    /** @group slow */
    public function testSeveralFrozenServersShareOneTimeout(): void
    {
        $servers = [$this->server, CorralServer::start()];
        $options = new Options(timeout: 3, stateDirectory: $this->files->path);
        $corral = Client::connect(array_column($servers, 'address'), $options);
        $corral->get('connected');
        array_map(static fn (CorralServer $server) => $server->freeze(), $servers);
        $startedAt = hrtime(true);

        self::assertSame(Source::Fallback, $corral->fetch('k', 60, fn () => 1)->source);
        self::assertLessThan(1.5 * $options->timeout, (hrtime(true) - $startedAt) / 1e9);
    }

    /** @group slow */
    public function testWritesThatNoReplicaConfirmsLeaveOtherProcessesTheirHits(): void
    {
        $valkey = Valkey::start();
        $this->server = CorralServer::start(['--valkey', $valkey->url, '--min-replicas', '1']);
        $this->client()->remember('k', 600, fn () => 'cached');
        $writer = $this->php(
            'try { $corral->invalidate("other"); } catch (Exception $e) { echo $e->getMessage(); }',
            'traceparent: fn () => mark("sent")',
        );

        self::assertStringContainsString('replica', $writer->output());
        self::assertCount(3, $this->marks('sent'));
        self::assertSame([], glob("{$this->files->path}/corral-*/*.breaker"));
        self::assertSame('cached', $this->client()->remember('k', 600, self::unused()));
    }

    /** @group slow */
    public function testAFailoverThatRunsOutOfTimeReportsWhyTheWriteWasTurnedDown(): void
    {
        $valkey = Valkey::start();
        $flags = ['--valkey', $valkey->url, '--min-replicas', '1'];
        $servers = [CorralServer::start($flags), CorralServer::start($flags)];
        $addresses = array_column($servers, 'address');
        // Each attempt takes half a second, so the third is cut short.
        $corral = Client::connect($addresses, new Options(timeout: 1.4, stateDirectory: $this->files->path));

        $failure = $this->thrown(UnavailableException::class, fn () => $corral->invalidate('k'));
        self::assertStringContainsString('replica', $failure->getMessage());
        self::assertSame([], glob("{$this->files->path}/corral-*/*.breaker"));
    }

    public function testOneProcessesTimeoutSparesTheOthersUntilAProbeSucceeds(): void
    {
        $this->client()->put('k', 'cached', 600);
        $this->server->freeze();
        $fetch = 'echo $corral->remember("k", 60, fn () => "loaded");';
        $others = array_map(fn () => $this->php("mark('ready'); await('failed'); $fetch", self::COUNTING), range(1, 5));
        $this->await('ready', 5);
        $this->php("$fetch mark('failed');", 'timeout: 0.3')->output();

        self::assertSame(array_fill(0, 5, 'loaded'), array_map(fn ($other) => $other->output(), $others));
        // On a loaded machine the cool-down may have passed, and then one of them probes.
        self::assertLessThanOrEqual(1, count(array_unique($this->marks('sent'))));
        $this->server->thaw();
        Wait::until('recovery', fn () => $this->php($fetch)->output() === 'cached');
        self::assertSame([], glob("{$this->files->path}/corral-*/*.breaker"));
    }

    public function testAnInvalidationIsTriedEvenThoughAnotherProcessOpenedTheBreaker(): void
    {
        $this->server->freeze();
        $this->php('$corral->get("k");', 'timeout: 0.2')->output();
        $this->server->thaw();

        self::assertSame(0, $this->client()->invalidate('k'));
        self::assertSame(Source::Rebuilt, $this->client()->fetch('k', 60, fn () => 1)->source);
    }

    public function testLoadersAreCappedAcrossProcessesAndADeadOneFreesItsSlot(): void
    {
        $this->server->kill();
        $code = 'echo $corral->remember("k", 60, function () use ($corral) {
            $nested = $corral->remember("inner", new Policy(60, wait: 0), fn () => "loaded");
            mark("loading"); await("go"); return $nested;
        });';
        $holders = [$this->php($code, 'maxFallbacks: 2'), $this->php($code, 'maxFallbacks: 2')];
        $this->await('loading', 2);
        $corral = $this->client(maxFallbacks: 2);
        $impatient = new Policy(60, wait: 0.1);

        $this->thrown(BusyException::class, fn () => $corral->remember('x', $impatient, self::unused()));
        self::assertSame('placeholder', $corral->remember('x', $impatient, self::unused(), fn () => 'placeholder'));
        $waiter = $this->php($code, 'maxFallbacks: 2');
        $holders[0]->kill();
        $this->await('loading', 3);
        $this->mark('go');
        self::assertSame(['loaded', 'loaded'], [$holders[1]->output(), $waiter->output()]);
    }

    public function testWithValkeyAwayTheLoaderRunsAndCachingResumesWithIt(): void
    {
        $valkey = Valkey::start();
        $this->server = CorralServer::start(['--valkey', $valkey->url]);
        $valkey->stop();
        $source = fn () => $this->client()->fetch('k', 60, fn () => 1)->source;

        self::assertSame(Source::Fallback, $source());
        $valkey->restart();
        Wait::until('a hit', fn () => $source() === Source::Hit);
    }

    public function testAFullStoreLeavesHitsWorking(): void
    {
        $valkey = Valkey::start();
        $this->server = CorralServer::start(['--valkey', $valkey->url]);
        $corral = $this->client();
        $corral->put('cached', 1, 600);
        $valkey->command('CONFIG', 'SET', 'maxmemory', '1');

        self::assertSame(Source::Fallback, $corral->fetch('new', 60, fn () => 2)->source);
        self::assertSame(1, $corral->remember('cached', 600, self::unused()));
    }

    public function testARebuildKeepsItsValueWhenTheServerDiesUnderIt(): void
    {
        self::assertSame('built', $this->client()->remember('k', 60, function () {
            $this->server->kill();

            return 'built';
        }));
        self::assertStringContainsString('"k": the rebuilt value was not stored', $this->log->text);
    }

    public function testADirectoryThatOthersCouldWriteIsNeverUsed(): void
    {
        $this->server->kill();
        $this->client()->get('k');
        [$directory] = glob("{$this->files->path}/corral-*");
        self::assertSame(0700, fileperms($directory) & 0777);
        array_map(unlink(...), glob("$directory/*"));
        $elsewhere = "{$this->files->path}/elsewhere";
        $spoilers = [
            fn () => chmod($directory, 0777),
            fn () => rename($directory, $elsewhere) && chmod($elsewhere, 0700) && symlink($elsewhere, $directory),
        ];
        foreach ($spoilers as $spoil) {
            $spoil();
            $this->log->text = '';
            self::assertSame(1, $this->client()->remember('k', 60, fn () => 1));
            self::assertSame([], glob("$directory/*"));
            self::assertStringContainsString('with mode 0700', $this->log->text);
        }
    }
}
