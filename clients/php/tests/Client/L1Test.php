<?php

declare(strict_types=1);

namespace Corral\Tests\Client;

use Corral\Item;
use Corral\Policy;
use Corral\Tests\Support\Certificates;
use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Fpm;
use Corral\Tests\Support\Process;
use Corral\Tests\Support\Scratch;
use Corral\Tests\Support\Valkey;
use Corral\Tests\Support\Wait;
use Corral\Transport\Tls;

/** @group system-php */
final class L1Test extends ClientTestCase
{
    private const POLICIES = 'policies: ["" => new Policy(ttl: 600, l1: true, l1Lifetime: 100)]';

    private Fpm $fpm;
    private Process $listener;
    private Scratch $otherHost;

    protected function setUp(): void
    {
        parent::setUp();
        $this->fpm = Fpm::start(2);
        $this->otherHost = new Scratch();
    }

    protected function tearDown(): void
    {
        unset($this->fpm, $this->listener, $this->otherHost);
        parent::tearDown();
    }

    public function testWithoutAListenerEveryReadGoesToTheServer(): void
    {
        $this->remote()->put('k', 'v', 600);

        self::assertSame(['hit v', 'hit v'], [$this->read('k'), $this->read('k')]);
    }

    public function testTheListenerAndThePageShareAServerThatWantsATokenAndACertificate(): void
    {
        [$files, $token] = [new Certificates(), 'a-long-enough-test-token'];
        $this->server = CorralServer::start(
            ['--token', $token, '--tls-cert', $files->serverCert, '--tls-key', $files->serverKey,
                '--tls-client-ca', $files->ca],
        );
        $flags = [
            '--tls-ca', $files->ca, "--tls-client-cert=$files->clientCert", '--tls-client-key', $files->clientKey,
        ];
        $listener = $this->listenerWith([...$flags, '--token', $token, '--tls-server-name', 'corral.test']);
        $options = "token: '$token',
            tls: new Corral\\Transport\\Tls('$files->ca', '$files->clientCert', '$files->clientKey')";
        $read = fn (): string => $this->web('$result = $corral->fetch("k", null, fn () => "loaded");
            echo $result->source->value, " ", $result->value;', $options);
        $tls = new Tls($files->ca, $files->clientCert, $files->clientKey);

        Wait::until('a copy', fn () => $read() === 'l1 loaded');
        $this->client(token: $token, tls: $tls, stateDirectory: $this->otherHost->path)->put('k', 'new', 600);
        Wait::until('the new copy', fn () => $read() === 'l1 new');
        $listener->stop();

        $misnamed = $this->listenerWith([...$flags, '--tls-server-name', 'other.test']);
        $misnamed->await('the cause', fn () => str_contains($misnamed->stderr(), 'did not match'));
        $misnamed->stop();
        $refused = $this->listenerWith([...$flags, '--token', 'a-wrong-secret']);
        self::assertSame(1, $refused->wait());
        self::assertStringNotContainsString('a-wrong-secret', $refused->stderr());
    }

    public function testTheListenerAndThePageShareAUnixSocket(): void
    {
        $this->server = CorralServer::start([], "unix:{$this->files->path}/socket");
        $this->listen();
        $this->warm('k');
        $this->remote()->invalidate('k');

        self::assertSame('rebuilt loaded', $this->readPastL1('k'));
    }

    /** @group slow */
    public function testTheListenerLeavesAServerThatHasLostItsStore(): void
    {
        $stores = $servers = [];
        foreach ([Valkey::start(), Valkey::start()] as $store) {
            $servers[] = $server = CorralServer::start(['--valkey', $store->url]);
            $stores[$server->address] = $store;
        }
        ksort($stores);
        $listener = $this->listenerWith(['--addr', implode(',', array_keys($stores))]);
        $listener->await('L1', fn () => str_contains($listener->stderr(), 'L1 is on'));
        array_values($stores)[$listener->pid % 2]->stop();

        self::assertTrue($listener->await('L1 again', fn () => substr_count($listener->stderr(), 'L1 is on') >= 2));
    }

    public function testWithoutApcuEverythingElseWorks(): void
    {
        $this->listen();
        $script = $this->php('$corral->put("k", 1); $corral->get("k");
            echo $corral->fetch("k", null, "abs")->source->value, (int) $corral->l1IsOn();', self::POLICIES);

        self::assertSame('hit0', $script->output());
    }

    public function testAHitLoadsFiveClassesAndNoTransport(): void
    {
        $this->listen();
        $this->warm('k');
        $page = 'echo $corral->remember("k", null, "abs"), count(preg_grep("/^Corral/", get_declared_classes()));';

        self::assertTrue(Wait::until('a hit with five classes', fn () => $this->web($page) === 'v5'));
    }

    public function testALoaderTakesNoCopyWhoseEventIsLateUnlessItReadsApart(): void
    {
        $this->listen();
        $page = '$reads = [
                fn () => $corral->remember("k", null, "abs"),
                fn () => $corral->fetch("k", null, "abs")->value,
                fn () => $corral->rememberMany(["k"], null, "abs")["k"],
                fn () => $corral->get("k"),
                fn () => $corral->halves()->hit("k", hrtime(true), $read),
            ];
            $old = fn ($read) => $corral->apart($read);
            $apart = $corral->remember(uniqid(), null, fn () => implode(array_unique(array_map($old, $reads))));
            echo $apart, ", ", $corral->remember(uniqid(), null, $reads[NUMBER]);';
        foreach (range(0, 4) as $number) {
            $seen = Wait::until('a copy that is still trusted', function () use ($page, $number): ?string {
                $this->warm('k');
                posix_kill($this->listener->pid, SIGSTOP);
                $this->remote()->put('k', 'new', 600);
                $seen = $this->web(str_replace('NUMBER', "$number", $page));
                posix_kill($this->listener->pid, SIGCONT);

                return str_starts_with($seen, 'v, ') ? $seen : null;
            });

            self::assertSame('v, new', $seen, "read $number");
        }
    }

    public function testAFileThatOthersCouldHaveWrittenVouchesForNothing(): void
    {
        $this->listen();
        $this->warm('k');
        $this->listener->kill();
        $this->remote()->put('k', 'new', 600);
        [$file] = glob("{$this->files->path}/corral-*/*.l1");
        chmod(dirname($file), 0777);
        // It claims that nothing was written, but cannot know the listener's epoch.
        file_put_contents($file, pack('q6', hrtime(true) + 1_900_000_000, 0, 0, 0, 0, 0));

        self::assertSame(['hit new', 'hit new'], [$this->read('k'), $this->read('k')]);
    }

    public function testRemoteWritesDropTheirCopiesAndNoOthers(): void
    {
        $this->listen();
        $writes = [
            'rebuilt loaded' => fn () => $this->remote()->invalidate('k'),
            'hit put' => fn () => $this->remote()->put('k', 'put', 600),
            'rebuilt loaded ' => fn () => $this->remote()->invalidate(tags: 'tag of k'),
        ];
        $this->warm('bystander');
        foreach ($writes as $expected => $write) {
            $this->warm('k');
            $write();
            self::assertSame(trim($expected), $this->readPastL1('k'));
            self::assertSame('l1 v', $this->read('bystander'));
        }
        $this->remote()->invalidateAll();
        self::assertSame('rebuilt loaded', $this->readPastL1('bystander'));
    }

    public function testAReplyThatAnInvalidationOvertookNeverEntersL1(): void
    {
        $this->listen();
        $this->warm('witness');
        $this->remote()->put('k', 'old', 600, ['late']);
        // Decoding happens between the reply and its copy.
        $slow = $this->fpm->send($this->page($this->fpm, 'echo $corral->remember("k", new Policy(codec: new Codec(
            serialize(...), function ($bytes) { mark("replied"); await("go"); return unserialize($bytes); },
        )), "abs");', self::POLICIES));
        $this->await('replied');
        $this->remote()->invalidate(tags: ['late', 'tag of witness']);
        $this->readPastL1('witness');
        $this->mark('go');

        self::assertSame('old', $slow->body());
        self::assertSame('rebuilt loaded', $this->read('k'));
    }

    public function testOwnWritesAreSeenAtOnceWhilePushesAreDelayed(): void
    {
        $this->listen();
        $writes = [
            '$corral->put("k", 2)' => 'hit 2',
            '$corral->putMany(["k" => 3, "other" => 3])' => 'hit 3',
            '$corral->increment("k")' => 'hit 2',
            '$corral->refresh("k", null, fn () => 4)' => 'hit 4',
            '$corral->invalidate("k")' => 'rebuilt loaded',
            '$corral->invalidate(tags: "tag of k")' => 'rebuilt loaded',
            '$corral->invalidateAll()' => 'rebuilt loaded',
        ];
        foreach ($writes as $write => $expected) {
            $this->warm('k', 1);
            $this->listener->signal(SIGSTOP);
            $this->web("$write;");
            self::assertSame($expected, $this->read('k'), $write);
            $this->listener->signal(SIGCONT);
        }
    }

    public function testAFailedWriteDropsTheCopyToo(): void
    {
        $this->server = CorralServer::start();
        $this->listen();
        $this->warm('k');
        $this->listener->signal(SIGSTOP);
        $this->server->kill();

        self::assertStringContainsString('UnavailableException', $this->web('$corral->invalidate("k");'));
        self::assertSame('fallback loaded', $this->read('k'));
    }

    /** @group slow */
    public function testCopiesAreOutOfUseTwoSecondsAfterAnyLinkGoesSilent(): void
    {
        $valkey = Valkey::start();
        $this->server = CorralServer::start(['--valkey', $valkey->url]);
        $this->listen();
        foreach ([$this->listener, $this->server->process, $valkey->process] as $link) {
            Wait::until('L1', fn () => $this->web('echo $corral->l1IsOn();') === '1');
            Wait::until('the store', fn () => $this->read('k') === 'l1 loaded');
            $link->signal(SIGSTOP);
            usleep(2_020_000);
            $source = $this->web('echo $corral->fetch("k", null, fn () => "loaded")->source->value;', 'timeout: 0.2');
            $link->signal(SIGCONT);
            self::assertContains($source, ['hit', 'fallback']);
        }
    }

    /** @group slow */
    public function testABacklogOfHeartbeatsRenewsNothing(): void
    {
        $this->listen();
        $this->warm('k');
        $this->listener->signal(SIGSTOP);
        usleep(600_000);
        $this->server->freeze();
        usleep(2_020_000);
        $this->listener->signal(SIGCONT);
        $on = $this->web(
            'for ($on = 0, $try = 0; $try < 50; $try++, usleep(4000)) { $on += $corral->l1IsOn(); } echo $on;',
        );
        $this->server->thaw();

        self::assertSame('0', $on);
    }

    public function testWritesMissedByAKilledListenerAreNotServedByItsSuccessor(): void
    {
        $this->listen();
        $this->warm('k');
        $this->listener->kill();
        $this->remote()->put('k', 'missed', 600);
        $this->listen();

        self::assertSame('hit missed', $this->read('k'));
    }

    public function testAStoppedListenerTurnsL1OffAtOnce(): void
    {
        $this->listen();
        $this->warm('k');
        $this->listener->stop();

        self::assertSame([0, 'hit v'], [$this->listener->wait(), $this->read('k')]);
    }

    public function testTheListenerOutlivesItsServerAndItsFiles(): void
    {
        $this->server = CorralServer::start();
        $this->listen();
        $this->warm('k');
        $this->server->restart();
        self::assertStringEndsWith(' loaded', $this->readPastL1('k'));
        $this->warm('k');
        array_map(unlink(...), glob("{$this->files->path}/corral-*/*"));

        $this->warm('k', 'again');
    }

    public function testACopyEndsWithItsFreshTimeOrItsLifetime(): void
    {
        $this->listen();
        $this->warm('long');
        $this->remote()->put('short', 'v', 1);
        $this->read('short');
        usleep(1_020_000);

        self::assertSame('rebuilt loaded', $this->read('short'));
        self::assertSame('hit v', $this->read('long', 'l1Lifetime: 1'));
    }

    public function testHitsOnACopyRefreshACostlyValueBeforeItExpires(): void
    {
        $this->listen();
        $this->remote()->remember('k', 60, static fn () => usleep(100_000) . 'old');
        // peek() leaves a copy and starts no refresh.
        $eager = 'new Policy(beta: 1000)';
        $copied = fn () => $this->web("echo \$corral->peek('k', $eager)->source->value;") === 'l1';
        Wait::until('a copy', $copied);
        $page = "echo \$corral->remember('k', $eager, fn () => 'new');";

        self::assertSame('old', $this->web($page));
        self::assertTrue(Wait::until('a refresh', fn () => $this->web($page) === 'new', 5));
    }

    public function testCountersAndRequireFreshNeverUseACopy(): void
    {
        $this->listen();
        $this->remote()->increment('n');
        $this->warm('k');

        self::assertSame(['hit 1', 'hit 1'], [$this->read('n'), $this->read('n')]);
        self::assertSame('hit v', $this->read('k', 'requireFresh: true'));
    }

    public function testCopiesKeepTypesAndNotFoundAndAreNotShared(): void
    {
        $this->listen();
        $this->remote()->putMany(['null' => null, 'false' => false, 'object' => (object) ['n' => 1]], 600);
        $this->remote()->remember('gone', 600, fn (Item $item) => $item->notFound());
        $page = '$corral->get("object")->n++; $keys = ["null", "false", "object", "gone"];
            echo implode(array_map(fn ($one) => $one->source->value, $corral->fetchMany($keys, null, "abs"))),
                json_encode(array_map(fn ($key) => $corral->get($key, "none"), $keys));';
        $body = Wait::until('copies', fn () => str_starts_with($body = $this->web($page), 'l1l1l1l1') ? $body : null);

        self::assertSame('l1l1l1l1[null,false,{"n":1},"none"]', $body);
    }

    public function testNamespacesShareNoCopies(): void
    {
        $this->listen();
        $this->warm('k');
        $first = $this->listener;
        $this->namespace .= '-other';
        $this->listen();

        self::assertSame('rebuilt loaded', $this->read('k'));
        self::assertTrue($first->running());
    }

    public function testASecondListenerOrABadFlagIsRefusedInOneLine(): void
    {
        $this->listen();
        $cases = ['already runs' => [1, []], 'flag "--tokn"' => [2, ['--tokn=secret']]];
        foreach ($cases as $message => [$status, $flags]) {
            $second = $this->listenerWith($flags);
            self::assertSame($status, $second->wait());
            self::assertMatchesRegularExpression("/^corral-listen: [^=\n]*{$message}[^=\n]*\n$/D", $second->stderr());
        }
        $this->warm('k');
    }

    /** A client whose writes reach this host's L1 only as events. */
    private function remote(): \Corral\Client
    {
        return $this->client(stateDirectory: $this->otherHost->path, policies: ['' => new Policy(jitter: 0)]);
    }

    private function listen(): void
    {
        $listener = $this->listener = $this->listenerWith([]);
        $listener->await('L1', fn () => str_contains($listener->stderr(), 'L1 is on'));
    }

    /** @param list<string> $flags */
    private function listenerWith(array $flags): Process
    {
        return new Process(
            [PHP_BINARY, '-n', dirname(__DIR__, 2) . '/bin/corral-listen', '--addr', $this->server->address, ...$flags],
            ['CORRAL_NAMESPACE' => "$this->namespace\n", 'CORRAL_STATE_DIRECTORY' => $this->files->path],
        );
    }

    /** Leaves a copy that no event still on its way will drop. */
    private function warm(string $key, string|int $value = 'v'): void
    {
        $this->remote()->put('barrier', $barrier = random_int(1, PHP_INT_MAX), 600);
        Wait::until('a copy', fn () => $this->read('barrier') === "l1 $barrier");
        $this->remote()->put($key, $value, 600, ["tag of $key"]);
        $this->remote()->put('barrier', 'passed', 600);
        Wait::until('the events', fn () => $this->read('barrier') === 'l1 passed');
        Wait::until("a copy of $key", fn () => $this->read($key) === "l1 $value");
    }

    private function readPastL1(string $key): string
    {
        return Wait::until(
            "$key to leave L1",
            fn () => str_starts_with($read = $this->read($key), 'l1') ? null : $read,
            2,
        );
    }

    private function read(string $key, string $policy = ''): string
    {
        return $this->web("\$result = \$corral->fetch('$key', new Policy($policy), fn () => 'loaded');
            echo \$result->source->value, ' ', \$result->value;");
    }

    private function web(string $code, string $options = ''): string
    {
        return $this->fpm->get($this->page($this->fpm, $code, self::POLICIES . ", $options"));
    }
}
