<?php

declare(strict_types=1);

namespace Corral\Tests\Transport;

use Corral\Tests\Support\Fuzzer;
use Corral\Transport\Call;
use Corral\Transport\Connection;
use Corral\Transport\Socket;
use Corral\Transport\Status;
use Corral\Transport\StatusException;
use PHPUnit\Framework\TestCase;

/** One connection, with the test at its other end. */
final class FramingTest extends TestCase
{
    /** @var resource */
    private $server;
    private Socket $socket;
    private Connection $connection;
    private Call $call;

    protected function setUp(): void
    {
        [$client, $this->server] = stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0);
        stream_set_read_buffer($client, 0);
        stream_set_blocking($this->server, false);
        $this->socket = new Socket($client, 'peer');
        $this->connection = new Connection($this->socket, true);
        $this->call = new Call($this->connection);
    }

    public function testPaddingPriorityContinuationAndUnknownFramesAreUnderstood(): void
    {
        self::assertSame('hello', $this->exchange(self::ornateReply()));
    }

    public function testTheUsualReplyIsTakenOnlyOnItsOwnStream(): void
    {
        self::assertSame('mine', $this->exchange(self::usualReply('mine', 1), hangUp: false));
        $this->call->finish();
        $this->call = new Call(Connection::resume($this->socket));

        $this->expectExceptionMessage('a reply to another request');
        $this->exchange(self::usualReply('mine', 1));
    }

    public function testAGoAwayBehindTheUsualReplyIsNotMissed(): void
    {
        self::assertSame('', $this->exchange(self::usualReply('', 1) . Frames::goAway(1), hangUp: false));
        $this->call->finish();

        self::assertFalse($this->socket->usable());
    }

    public function testAReplyMayArriveAByteAtATime(): void
    {
        $this->call->send('', 'request', INF);
        $messages = [];
        foreach (str_split(self::ornateReply()) as $byte) {
            fwrite($this->server, $byte);
            $messages[] = $this->call->receive(Socket::now());
        }

        self::assertSame(['hello'], array_values(array_filter($messages)));
        self::assertTrue($this->call->ended());
    }

    public function testPingsAndSettingsAreAcknowledged(): void
    {
        $ping = Connection::frame(Connection::PING, 0, 0, '12345678');
        $this->exchange($ping . Frames::initialWindow(100) . Frames::reply(''));

        self::assertStringEndsWith(
            Connection::frame(Connection::PING, 1, 0, '12345678') . Connection::frame(Connection::SETTINGS, 1, 0, ''),
            stream_get_contents($this->server),
        );
    }

    /** @dataProvider failures */
    public function testABadReplyBecomesAStatus(string $reply, int $code, string $cause, bool $maybeSent = true): void
    {
        try {
            $this->exchange($reply);
            self::fail('the call succeeded');
        } catch (StatusException $failure) {
            self::assertStringContainsString($cause, $failure->getMessage());
            self::assertSame([$code, $maybeSent], [$failure->getCode(), $failure->maybeSent]);
        }
    }

    public static function failures(): iterable
    {
        $frame = Connection::frame(...);
        $start = Frames::headers();
        $fragment = $frame(Connection::CONTINUATION, 0, 1, str_repeat('x', 16000));
        yield [Frames::trailers('8', 'caf%C3%A9 100%25'), Status::RESOURCE_EXHAUSTED, 'café 100%'];
        yield [$start . Frames::message('x') . Frames::trailers('14'), Status::UNAVAILABLE, 'gRPC status 14'];
        yield [Frames::trailers('99', 'new'), Status::UNKNOWN, 'new'];
        yield [$start . Frames::message('x') . Frames::trailers('x'), Status::INTERNAL, 'without a status'];
        yield [$start . Frames::message('x'), Status::UNAVAILABLE, 'connection to peer lost'];
        yield [$frame(1, 4, 1, "\x08\x03502"), Status::UNAVAILABLE, 'HTTP status 502'];
        yield [$frame(1, 5, 1, "\x8d"), Status::UNIMPLEMENTED, 'HTTP status 404'];
        yield [$frame(1, 4, 1, "\x88\x0f\x10\x09text/html"), Status::UNKNOWN, 'HTTP status 200'];
        yield [Frames::reset(7), Status::UNAVAILABLE, 'refused', false];
        yield [Frames::reset(8), Status::CANCELLED, 'reset'];
        yield [Frames::goAway(0), Status::UNAVAILABLE, 'refused', false];
        yield [Frames::goAway(1), Status::UNAVAILABLE, 'lost'];
        yield [Frames::reply('not yours', 3), Status::INTERNAL, 'another request'];
        yield [$start . Frames::trailers(), Status::INTERNAL, 'no reply'];
        yield [$start . Frames::message('a') . Frames::message('b'), Status::INTERNAL, 'more than one'];
        yield [$start . $start, Status::INTERNAL, 'do not end'];
        yield [Frames::message('x'), Status::INTERNAL, 'without headers'];
        yield [$start . $frame(0, 0, 1, "\0\0\0\0\x09x") . Frames::trailers(), Status::INTERNAL, 'cut short'];
        yield [$start . $frame(0, 0, 1, "\1\0\0\0\0"), Status::INTERNAL, 'compressed'];
        yield [$start . $frame(0, 0, 1, "\0\4\0\0\1"), Status::RESOURCE_EXHAUSTED, 'over 64 MiB'];
        yield [$start . $frame(0, 8, 1, "\x05x"), Status::INTERNAL, 'padding'];
        yield [$frame(1, 0, 1, '') . Frames::message('x'), Status::INTERNAL, 'out of order'];
        yield [$frame(1, 0, 1, '') . str_repeat($fragment, 5), Status::INTERNAL, '64 KiB'];
        yield [Frames::window(0, 0x7fffffff), Status::INTERNAL, 'overflows'];
        yield [Frames::initialWindow(1 << 31), Status::INTERNAL, 'overflows'];
        yield [$frame(Connection::PING, 0, 0, 'x'), Status::INTERNAL, 'malformed'];
        yield [$frame(Connection::PUSH_PROMISE, 4, 1, ''), Status::INTERNAL, 'push'];
        yield ["HTTP/1.1 400 Bad Request\r\n", Status::INTERNAL, 'HTTP/1'];
    }

    /** @dataProvider windows */
    public function testSendingStopsAtTheSmallerWindow(string $updates, int $allowed): void
    {
        fwrite($this->server, $updates);
        while ($this->connection->next(Socket::now()) !== null) {
            continue;
        }
        // The early answer ends the wait for more window.
        fwrite($this->server, Frames::window(1, 2) . Frames::trailers('8'));
        $this->call->send('', str_repeat('x', 100_000), INF);
        $this->call->finish();

        $data = array_filter(Frames::parse(stream_get_contents($this->server)), static fn ($f) => $f['type'] === 0);
        $expected = substr(pack('CN', 0, 100_000) . str_repeat('x', 100_000), 0, $allowed);
        self::assertSame($expected, implode(array_column($data, 'payload')));
        self::assertFalse($this->socket->usable());
    }

    public static function windows(): iterable
    {
        yield 'the connection' => [Frames::initialWindow(1 << 20) . Frames::window(0, 10), 65545];
        yield 'the stream' => [Frames::window(0, 1 << 20), 65537];
        yield 'less than the prefix' => [Frames::initialWindow(1), 3];
    }

    /**
     * @testWith [0, 0, 0, 0]
     *           [65535, 65535, 65535, 65535]
     *           [33554431, 65536, 33554431, 65535]
     *           [2147483647, 2147483647, 2147483584, 1073741823]
     */
    public function testWindowsSurviveBetweenRequestsAndNeverGrow(int $send, int $stream, int ...$expected): void
    {
        [$this->connection->sendWindow, $this->connection->streamWindow] = [$send, $stream];
        $this->connection->suspend();
        $resumed = Connection::resume($this->socket);

        self::assertSame($expected, [$resumed->sendWindow, $resumed->streamWindow]);
    }

    public function testASocketLeftInMidCallIsClosedNotResumed(): void
    {
        $this->connection->suspend();
        (new Call(Connection::resume($this->socket)))->send('', 'abandoned', INF);

        self::assertNull(Connection::resume($this->socket));
        self::assertFalse($this->socket->usable());
    }

    /** @dataProvider leftovers */
    public function testWhatArrivesBetweenCallsDecidesWhetherTheSocketIsKept(string $bytes, bool $kept): void
    {
        $this->exchange(Frames::reply('first'), hangUp: false);
        $this->call->finish();
        fwrite($this->server, $bytes);

        self::assertSame($kept, Connection::resume($this->socket) !== null);
    }

    public static function leftovers(): iterable
    {
        yield 'nothing' => ['', true];
        yield 'a late reset and window' => [Frames::reset(0) . Frames::window(1, 5) . Frames::window(0, 5), true];
        yield 'GOAWAY' => [Frames::goAway(0x7fffffff), false];
        yield 'a second reply' => [Frames::reply('second'), false];
        yield 'half a frame' => ["\0\0\4", false];
    }

    public function testALongStreamGivesItsWindowBack(): void
    {
        $this->call->send('', '', INF);
        fwrite($this->server, Frames::headers());
        for ($count = 0; $count < 1024; $count++) {
            fwrite($this->server, Frames::message(str_repeat('x', 16379)));
            $this->call->receive(INF);
        }

        $updates = Frames::window(0, 16 << 20) . Frames::window(1, 16 << 20);
        self::assertStringEndsWith($updates, stream_get_contents($this->server));
    }

    public function testFuzzedFramesGiveAReplyOrAStatus(): void
    {
        $fuzzer = new Fuzzer(3);
        $cancelled = Frames::goAway(1) . Frames::initialWindow(9) . Frames::headers() . Frames::reset(8);
        $seeds = [self::ornateReply(), $cancelled, self::usualReply('hello', 1)];
        $outcomes = [];
        for ($round = 0; $round < 8000; $round++) {
            $this->setUp();
            try {
                $this->exchange($fuzzer->mutate($seeds[$round % 3]));
                $outcomes[Status::OK] = true;
            } catch (StatusException $failure) {
                $outcomes[$failure->getCode()] = true;
            }
            $this->call->finish();
        }

        self::assertSame([], array_diff([Status::OK, Status::INTERNAL, Status::UNAVAILABLE], array_keys($outcomes)));
    }

    private function exchange(string $reply, bool $hangUp = true): string
    {
        $this->call->send('', 'request', INF);
        fwrite($this->server, $reply);
        if ($hangUp) {
            stream_socket_shutdown($this->server, STREAM_SHUT_WR);
        }

        return $this->call->receiveOnly(Socket::now() + 30);
    }

    private static function usualReply(string $message, int $stream): string
    {
        return Connection::frame(Connection::HEADERS, 4, $stream, Call::OK_HEADERS)
            . Frames::message($message, $stream)
            . Connection::frame(Connection::HEADERS, 5, $stream, Call::OK_TRAILERS);
    }

    private static function ornateReply(): string
    {
        [$first, $second] = str_split(Frames::RESPONSE_BLOCK, 10);

        return Connection::frame(0x42, 0, 0, 'unknown')
            . Connection::frame(Connection::PING, 0, 0, '12345678')
            . Frames::window(0, 7)
            . Connection::frame(Connection::HEADERS, 0x28, 1, "\x02\0\0\0\0\x10$first\0\0")
            . Connection::frame(Connection::CONTINUATION, 4, 1, $second)
            . Connection::frame(Connection::DATA, 8, 1, "\x03\0\0\0\0\0\0")
            . Connection::frame(0x42, 0, 1, 'unknown')
            . Connection::frame(Connection::DATA, 0, 1, "\0\x05hello")
            . Frames::trailers();
    }
}
