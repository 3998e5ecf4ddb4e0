<?php

declare(strict_types=1);

namespace Corral\Tests\Transport;

use Corral\Tests\Support\Certificates;
use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Ports;
use Corral\Tests\Support\Process;
use Corral\Transport\Status;
use Corral\Transport\Tls;
use PHPUnit\Framework\TestCase;

final class SecurityTest extends TestCase
{
    public function testEachCallCarriesItsOwnChannelsToken(): void
    {
        $server = CorralServer::start(['--token', 'a-long-enough-test-token']);
        self::assertNull((new Calls([$server->address], token: "a-long-enough-test-token\n"))->get('k'));

        foreach ([null, 'wrong'] as $token) {
            $failure = Calls::failure(static fn () => (new Calls([$server->address], token: $token))->get('k'));
            self::assertSame(Status::UNAUTHENTICATED, $failure->getCode());
        }
    }

    public function testABadTlsSetupIsRefusedWithItsCauseEvenBesideAGoodConnection(): void
    {
        [$ours, $theirs] = [new Certificates(), new Certificates()];
        $server = CorralServer::start(
            ['--tls-cert', $ours->serverCert, '--tls-key', $ours->serverKey, '--tls-client-ca', $ours->ca],
        );
        $good = new Calls([$server->address], new Tls($ours->ca, $ours->clientCert, $ours->clientKey));
        self::assertNull($good->get('k'));

        $causes = [
            [new Tls($theirs->ca, $ours->clientCert, $ours->clientKey), 'certificate verify failed'],
            [new Tls(null, $ours->clientCert, $ours->clientKey), 'certificate verify failed'],
            [new Tls($ours->ca, $ours->clientCert, $ours->clientKey, 'other.test'), 'did not match'],
            [new Tls("$ours->ca.absent"), 'cannot read the TLS file'],
            [new Tls($ours->ca), 'certificate'],
            [new Tls($ours->ca, $theirs->clientCert, $theirs->clientKey), 'certificate'],
            [null, 'TLS'],
        ];
        foreach ($causes as [$tls, $cause]) {
            $failure = Calls::failure(static fn () => (new Calls([$server->address], $tls))->get('k'));
            self::assertStringContainsString($cause, $failure->getMessage());
            self::assertSame([Status::UNAVAILABLE, false], [$failure->getCode(), $failure->maybeSent]);
        }
    }

    public function testASilentServerDoesNotHoldUpTheTlsHandshake(): void
    {
        $silent = stream_socket_server('tcp://127.0.0.1:0');
        $calls = new Calls([stream_socket_get_name($silent, false)], new Tls(), connectTimeout: 0.2);

        self::assertStringContainsString('timed out', Calls::failure(static fn () => $calls->get('k'))->getMessage());
    }

    public function testTheTokenIsInNoExceptionTraceOrDump(): void
    {
        $server = CorralServer::start(['--token', 'a-long-enough-test-token']);
        $closing = new Process([PHP_BINARY, '-n', __DIR__ . '/scripted-server.php', 'hang up']);
        $code = <<<'PHP'
            use Corral\{Rpc, Transport};
            $secret = fn () => strrev('terces-pot');
            $stub = function (string $address) use ($secret) {
                var_dump($settings = new Transport\Settings([$address], $secret(), connectTimeout: 30));
                var_export($settings);
                print_r($stub = new Rpc\CacheServiceStub(new Transport\Channel($settings)));
                return $stub;
            };
            $get = new Rpc\GetStaleRequest(key: 'k');
            $large = new Rpc\PutRequest(value: str_repeat('x', 8 << 20));
            foreach ([
                fn () => $stub($argv[1])->getStale($get, 30, ['x-key' => $secret()]),
                fn () => $stub($argv[1])->put($large, 0.0005),
                fn () => $stub($argv[1])->getStale($get, 30, ['x-key' => $secret() . "\n."]),
                function () use ($stub, $argv) {
                    var_dump($stream = $stub($argv[1])->subscribe(new Rpc\SubscribeRequest(), 30));
                    $stream->next(30);
                },
                fn () => $stub($argv[2])->getStale($get, 30),
                fn () => $stub($argv[3])->put($large, 30),
                fn () => new Transport\Settings(token: $secret() . "\n."),
                fn () => new Transport\Settings([$secret() . '@host']),
            ] as $attempt) {
                try {
                    $attempt();
                } catch (Transport\StatusException $failure) {
                    echo "caught $failure";
                    print_r($failure);
                }
            }
            PHP;
        $options = ['-d', 'zend.exception_ignore_args=0', '-d', 'memory_limit=-1'];
        $output = Process::php($code, [$server->address, Ports::unused(), $closing->readLine()], $options)->output();

        self::assertSame(8, substr_count($output, 'caught '));
        self::assertStringContainsString('[args] =>', $output);
        self::assertFalse(str_contains($output, 'top-secret'), 'the token is shown');
    }
}
