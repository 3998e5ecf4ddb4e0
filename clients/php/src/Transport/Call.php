<?php

declare(strict_types=1);

namespace Corral\Transport;

/**
 * One RPC on one HTTP/2 stream: a request message out, then messages and a status in.
 *
 * @internal
 */
final class Call
{
    /** The header blocks that Corral's server sends around a good reply. Neither touches the HPACK table. */
    public const OK_HEADERS = "\x88\x0f\x10\x8b\x1d\x75\xd0\x62\x0d\x26\x3d\x4c\x4d\x65\x64";
    public const OK_TRAILERS = "\x00\x88\x9a\xca\xc8\xb2\x12\x34\xda\x8f\x010"
        . "\x00\x89\x9a\xca\xc8\xb5\x25\x42\x07\x31\x7f\x00";

    private const WRITE_BYTES = 64 << 10;
    private const TOP_UP_BYTES = 16 << 20;

    private readonly int $stream;
    private ?Reply $reply = null;
    private bool $sent = false;
    private bool $ended = false;

    /** What the server has added to the stream's window, less what was sent. */
    private int $credit = 0;

    /** Bytes of DATA received since the server's window was last topped up. */
    private int $received = 0;

    public function __construct(public readonly Connection $connection)
    {
        $this->stream = $connection->socket->traffic() | 1;
    }

    /** Sends the request, or as much as the server takes before it answers. */
    public function send(#[\SensitiveParameter] string $headers, string $message, float $deadline): void
    {
        $connection = $this->connection;
        $frames = Connection::frame(Connection::HEADERS, Connection::END_HEADERS, $this->stream, $headers);
        $prefix = \pack('CN', 0, \strlen($message));
        // The offset counts from the message's start, so that its 5-byte prefix needs no copy of it.
        for ($at = -5, $end = \strlen($message); $at < $end && !$this->ended;) {
            $size = \min($end - $at, Connection::MAX_FRAME, $connection->sendWindow, $this->window());
            if ($size > 0) {
                $part = $at < 0
                    ? \substr($prefix . \substr($message, 0, $size), $at + 5, $size)
                    : \substr($message, $at, $size);
                $at += $size;
                $connection->sendWindow -= $size;
                $this->credit -= $size;
                $flags = $at === $end ? Connection::END_STREAM : 0;
                $frames .= Connection::frame(Connection::DATA, $flags, $this->stream, $part);
            }
            if ($size <= 0 || $at === $end || \strlen($frames) >= self::WRITE_BYTES) {
                $this->flush($frames, $size <= 0, $deadline);
                $frames = '';
            }
        }
        $this->sent = $at === $end;
    }

    /**
     * Returns the next message, or null at the deadline or after an OK status.
     *
     * @throws StatusException any other status, once the messages before it are taken
     */
    public function receive(float $deadline): ?string
    {
        while (($message = $this->reply?->takeMessage()) === null) {
            if ($this->ended) {
                $this->reply->checkStatus();

                return null;
            }
            if (!$this->step($deadline)) {
                return null;
            }
        }

        return $message;
    }

    /** Returns the one message of a unary call. */
    public function receiveOnly(float $deadline): string
    {
        if ($this->reply === null && ($message = $this->takeUsualReply($deadline)) !== null) {
            return $message;
        }
        $message = $this->receive($deadline);
        if ($message !== null && $this->receive($deadline) !== null) {
            throw Failures::protocol('more than one reply');
        }
        if (!$this->ended) {
            throw Failures::deadline($this->connection->socket->address);
        }

        return $message ?? throw Failures::protocol('an OK status with no reply');
    }

    /** Whether the status has arrived. */
    public function ended(): bool
    {
        return $this->ended;
    }

    /** Hands the connection on if both sides finished the stream. Otherwise closes it, which cancels the call. */
    public function finish(): void
    {
        if ($this->sent && $this->ended) {
            $this->connection->suspend();
        } else {
            $this->connection->socket->close();
        }
    }

    /** A small reply nearly always arrives in one piece and one shape, and comparing is quicker than parsing. */
    private function takeUsualReply(float $deadline): ?string
    {
        try {
            $bytes = $this->connection->peek($deadline);
        } catch (StatusException $failure) {
            throw $this->interrupted($failure);
        }
        $head = Connection::frame(Connection::HEADERS, Connection::END_HEADERS, $this->stream, self::OK_HEADERS);
        $last = Connection::END_HEADERS | Connection::END_STREAM;
        $tail = Connection::frame(Connection::HEADERS, $last, $this->stream, self::OK_TRAILERS);
        // A DATA frame's 9 bytes and the message's 5-byte prefix come between the headers and the message.
        $message = \substr($bytes, \strlen($head) + 14, -\strlen($tail));
        $data = \pack('CN', 0, \strlen($message)) . $message;
        if (
            \strlen($data) > Connection::MAX_FRAME
            || $bytes !== $head . Connection::frame(Connection::DATA, 0, $this->stream, $data) . $tail
        ) {
            return null;
        }
        $this->connection->skip();
        $this->ended = true;

        return $message;
    }

    /** Once the request is out, a server may have acted on it. */
    private function interrupted(StatusException $failure): StatusException
    {
        return $this->sent ? new StatusException($failure->getMessage(), $failure->getCode()) : $failure;
    }

    private function window(): int
    {
        return $this->connection->streamWindow + $this->credit;
    }

    private function flush(#[\SensitiveParameter] string $frames, bool $awaitWindow, float $deadline): void
    {
        $socket = $this->connection->socket;
        if (Socket::now() >= $deadline) {
            throw Failures::deadline($socket->address);
        }
        $socket->write($frames, $deadline);
        if ($awaitWindow) {
            $this->step($deadline);
        }
    }

    /** Acts on one frame. Returns false at the deadline. */
    private function step(float $deadline): bool
    {
        if ($this->stream > ($this->connection->lastStream ?? \PHP_INT_MAX)) {
            throw Failures::refused($this->connection->socket->address);
        }
        $this->reply ??= new Reply($this->connection);
        try {
            $frame = $this->connection->next($deadline);
        } catch (StatusException $failure) {
            throw $this->interrupted($failure);
        }
        if ($frame !== null) {
            $this->dispatch(...$frame);
            $this->ended = $this->reply->trailers !== null;
        }

        return $frame !== null;
    }

    private function dispatch(int $type, int $flags, int $stream, string $payload): void
    {
        if (($this->reply->block !== null) !== ($type === Connection::CONTINUATION)) {
            throw Failures::protocol('a header block is out of order');
        }
        if ($stream !== $this->stream) {
            // An earlier call's stream may still be reset or given window, but it has no more to say.
            if ($type <= Connection::HEADERS || $type === Connection::CONTINUATION) {
                throw Failures::protocol('a reply to another request');
            }

            return;
        }
        match ($type) {
            Connection::DATA => $this->onData($flags, $payload),
            Connection::HEADERS => $this->reply->addHeaders($flags, $payload),
            Connection::CONTINUATION => $this->reply->addToBlock($flags, $payload),
            Connection::WINDOW_UPDATE => $this->credit += self::number($payload) & Connection::MAX_WINDOW,
            Connection::RST_STREAM => throw Failures::reset($this->connection->socket->address, self::number($payload)),
            Connection::PUSH_PROMISE => throw Failures::protocol('a push'),
            default => null,
        };
    }

    private function onData(int $flags, string $payload): void
    {
        $this->reply->addData($flags, $payload);
        $this->received += \strlen($payload);
        if ($this->received >= self::TOP_UP_BYTES) {
            $bytes = \pack('N', $this->received);
            $this->received = 0;
            $this->connection->notify(
                Connection::frame(Connection::WINDOW_UPDATE, 0, 0, $bytes)
                . Connection::frame(Connection::WINDOW_UPDATE, 0, $this->stream, $bytes),
            );
        }
    }

    private static function number(string $payload): int
    {
        return \strlen($payload) === 4 ? \unpack('N', $payload)[1] : throw Failures::protocol('a malformed frame');
    }
}
