<?php

declare(strict_types=1);

namespace Corral\Tests\Transport;

use Corral\Transport\Channel;
use Corral\Transport\Hpack;
use Corral\Transport\RequestHeaders;
use Corral\Transport\Settings;
use Corral\Transport\Status;
use Corral\Transport\StatusException;
use Corral\Transport\Tls;
use PHPUnit\Framework\TestCase;

final class SettingsTest extends TestCase
{
    /**
     * @testWith [" cache.internal:80\r\n", "cache.internal:80"]
     *           ["corral", "corral:7420"]
     *           ["TCP://10.0.0.1:7000", "10.0.0.1:7000"]
     *           ["[::1]:7000", "[::1]:7000"]
     *           ["unix:/run/corral.sock", "unix:/run/corral.sock"]
     *           ["unix:///run/corral.sock", "unix:/run/corral.sock"]
     */
    public function testAddressesAreTakenAsPeopleTypeThem(string $typed, string $meant): void
    {
        self::assertSame([$meant], (new Settings([$typed]))->addresses);
    }

    public function testARequestCarriesTheSettingsAndMetadata(): void
    {
        $token = str_repeat('t', 300);
        $settings = new Settings(['a:1'], "$token\r\n", new Tls(serverName: 'corral.test'), clientName: 'web 1');

        self::assertSame([
            ':authority' => 'corral.test',
            ':method' => 'POST',
            ':scheme' => 'https',
            ':path' => '/S/M',
            'content-type' => 'application/grpc',
            'te' => 'trailers',
            'corral-client' => 'web 1',
            'authorization' => "Bearer $token",
            'traceparent' => '00-ab',
            'raw-bin' => 'AP8=',
            'grpc-timeout' => '1m',
        ], self::headers($settings, ['TraceParent' => '00-ab', 'raw-bin' => "\0\xff"]));
    }

    public function testTheClientIsNamedByHostAndPidAndABlankTokenIsNone(): void
    {
        $headers = self::headers(new Settings(token: " \n"));

        self::assertSame(substr(gethostname(), 0, 53) . ':' . getmypid(), $headers['corral-client']);
        self::assertArrayNotHasKey('authorization', $headers);
    }

    /** @dataProvider mistakes */
    public function testAMistakeIsNamedBeforeAnythingIsSent(\Closure $mistake, string $cause): void
    {
        try {
            $mistake();
            self::fail('it was accepted');
        } catch (StatusException $failure) {
            self::assertStringContainsString($cause, $failure->getMessage());
            self::assertSame([Status::INVALID_ARGUMENT, false], [$failure->getCode(), $failure->maybeSent]);
        }
    }

    public static function mistakes(): iterable
    {
        yield [static fn () => new Settings([]), 'at least one address'];
        foreach (['', 'a:0', 'a:70000', 'a:1,b:2', 'https://a:1', '::1', 'unix:/' . str_repeat('p', 110)] as $address) {
            yield [static fn () => new Settings([$address]), "address \"$address\" is not"];
        }
        yield [static fn () => new Settings(['me:secret@a:1']), 'address "...a:1" is not'];
        yield [static fn () => new Settings(token: "a\nb"), 'token must be printable'];
        yield [static fn () => new Settings(clientName: str_repeat('n', 65)), 'clientName'];
        yield [static fn () => new Settings(connectTimeout: 0), 'connectTimeout'];
        yield [static fn () => new Settings(connectTimeout: NAN), 'connectTimeout'];
        yield [static fn () => new Settings(['a:1', 'unix:/s'], tls: new Tls()), 'TLS on a unix socket'];
        yield [static fn () => new Tls(keyFile: 'client.key'), 'needs a certFile'];
        yield [static fn () => self::headers(new Settings(), [':path' => '/']), 'reserved or malformed'];
        yield [static fn () => self::headers(new Settings(), ['grpc-timeout' => '1S']), 'reserved or malformed'];
        yield [static fn () => self::headers(new Settings(), ['note' => "a\r\nb"]), 'note is not printable'];
        yield [static fn () => self::headers(new Settings(), ['note' => str_repeat('x', 16000)]), '15 KiB'];
    }

    public function testACallWithNoTimeLeftIsNotSent(): void
    {
        try {
            (new Channel(new Settings(['unix:' . __DIR__ . '/absent.sock'])))->call('/S/M', '', 0);
            self::fail('the call succeeded');
        } catch (StatusException $failure) {
            self::assertSame([Status::DEADLINE_EXCEEDED, false], [$failure->getCode(), $failure->maybeSent]);
        }
    }

    private static function headers(Settings $settings, array $metadata = []): array
    {
        $common = RequestHeaders::common($settings, '/S/M', $metadata);

        return (new Hpack(0))->decode(RequestHeaders::block($settings, 'a:1', $common, 0.0));
    }
}
