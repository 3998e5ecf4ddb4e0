<?php

declare(strict_types=1);

namespace Corral\Tests\Client;

use Corral\Client;
use Corral\Exception\UnavailableException;
use Corral\Tests\Support\Certificates;
use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Fpm;
use Corral\Tests\Support\Process;
use Corral\Tests\Support\Wait;
use Corral\Transport\Tls;

/** The servers here have stores of their own, so that a value says which one answered. */
final class NamesTest extends ClientTestCase
{
    /** @group system-php */
    public function testWebRequestsShareALookupAndAWorkerKeepsItsConnection(): void
    {
        $this->client()->put('k', 'cached', 600);
        $fpm = Fpm::start();
        $page = $this->page($fpm, "echo Client::connect('{$this->named()}', \$corral->options)->get('k'),
            class_exists(Corral\\Transport\\Dialer::class, false) ? ', connected' : '';", '
            lookupHost: fn () => [mark("lookup") ?? "127.0.0.1"]');
        $startedAt = hrtime(true);
        $bodies = array_map(static fn () => $fpm->get($page), range(1, 30));

        self::assertSame(['cached, connected' => 1, 'cached' => 29], array_count_values($bodies));
        self::assertLessThanOrEqual(ceil((hrtime(true) - $startedAt) / 5e9), count($this->marks('lookup')));
    }

    public function testProcessesSpreadOverTheAddresses(): void
    {
        $second = $this->second();
        $code = "echo Client::connect('{$this->named()}', \$corral->options)->get('server');";
        $seen = [];
        Wait::until('both servers', function () use ($code, &$seen): bool {
            $seen[$this->php($code, 'lookupHost: fn () => ["127.0.0.2", "127.0.0.1"]')->output()] = true;

            return count($seen) === 2;
        });

        self::assertEquals(['first' => true, 'second' => true], $seen);
        $second->kill();
    }

    /** @group slow */
    public function testAnAddressThatTheNameLosesIsLeftWithinFiveSecondsAndItsConnectionClosed(): void
    {
        $second = $this->second();
        $ips = ['127.0.0.2'];
        $corral = $this->connect($ips);
        self::assertSame('second', $corral->get('server'));
        $ips = ['127.0.0.1'];

        Wait::until('the first server', static fn (): bool => $corral->get('server') === 'first', 5 + 2.5);
        self::assertSame([], array_filter(
            get_resources('persistent stream'),
            static fn ($stream): bool => stream_socket_get_name($stream, true) === $second->address,
        ));
    }

    public function testAFailureLooksTheNameUpAgainAndANameThatStopsResolvingKeepsItsAddresses(): void
    {
        $second = $this->second();
        $ips = ['127.0.0.2'];
        $corral = $this->connect($ips);
        self::assertSame('second', $corral->get('server'));

        $ips = [];
        usleep(300_000);
        $second->kill();
        $failure = $this->thrown(UnavailableException::class, static fn () => $corral->invalidate('k'));
        self::assertStringContainsString("{$this->named()} at $second->address", $failure->getMessage());

        $ips = ['127.0.0.1'];
        usleep(300_000);
        // On a busy machine the failure may have been slow, and then the process sends nothing for 5 s.
        Wait::until('a call is sent', static function () use ($corral): bool {
            try {
                $corral->invalidate('k');
            } catch (UnavailableException $e) {
                return str_contains($e->getMessage(), 'was not sent') ? false : throw $e;
            }

            return true;
        }, 5 + 2.5);
        self::assertSame('first', $corral->get('server'));
    }

    public function testTlsVerifiesTheNameAndNotTheAddress(): void
    {
        $files = new Certificates();
        $this->server = CorralServer::start(['--tls-cert', $files->serverCert, '--tls-key', $files->serverKey]);
        $options = $this->client(tls: new Tls($files->ca), lookupHost: static fn () => ['127.0.0.1'])->options;
        $other = Client::connect($this->named('other.test'), $options);

        self::assertSame(1, Client::connect($this->named(), $options)->increment('n'));
        // The certificate is good for the IP address, to which this process has a connection.
        $failure = $this->thrown(UnavailableException::class, static fn () => $other->peek('n'));
        self::assertStringContainsString('did not match', $failure->getMessage());
    }

    /**
     * @testWith [[]]
     *           [["-d", "extension=sockets"]]
     * @group system-php
     */
    public function testTheSystemsResolverIsTheDefault(array $extensions): void
    {
        $code = 'echo Corral\Client::connect($argv[1], new Corral\Options(timeout: 20, stateDirectory: $argv[2]))
            ->increment(uniqid());';
        $script = Process::php($code, [$this->named('localhost'), $this->files->path], $extensions);

        self::assertSame('1', $script->output());
        self::assertStringContainsString(
            $this->server->address,
            file_get_contents(glob("{$this->files->path}/corral-*/*.names")[0]),
        );
    }

    public function testWithNowhereToKeepAddressesPhpDialsTheNameItself(): void
    {
        $options = $this->client(stateDirectory: "{$this->files->path}/absent", lookupHost: self::unused())->options;

        self::assertSame(1, Client::connect($this->named('localhost'), $options)->increment('n'));
    }

    private function named(string $name = 'corral.test'): string
    {
        return strtr($this->server->address, ['127.0.0.1' => $name]);
    }

    /** @param list<string> $ips what the name resolves to at any moment */
    private function connect(array &$ips): Client
    {
        return Client::connect($this->named(), $this->client(lookupHost: static function () use (&$ips): array {
            return $ips;
        })->options);
    }

    /** Starts a server on the same port of 127.0.0.2. */
    private function second(): CorralServer
    {
        $second = CorralServer::start([], $this->named('127.0.0.2'));
        $this->client()->put('server', 'first', 600);
        Client::connect($second->address, $this->client()->options)->put('server', 'second', 600);

        return $second;
    }
}
