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
    private const END_STREAM = 0x01;
    private const END_HEADERS = 0x04;
    private const PADDED = 0x08;
    private const PRIORITY = 0x20;

    private const MAX_MESSAGE_BYTES = 64 << 20;
    private const MAX_HEADER_BYTES = 64 << 10;
    private const WRITE_BYTES = 64 << 10;
    private const TOP_UP_BYTES = 16 << 20;

    /** What Corral's server sends around a good reply. Neither block touches the HPACK table. */
    private const USUAL_HEADERS = [
        "\x88\x0f\x10\x8b\x1d\x75\xd0\x62\x0d\x26\x3d\x4c\x4d\x65\x64"
            => [':status' => '200', 'content-type' => 'application/grpc'],
        "\x00\x88\x9a\xca\xc8\xb2\x12\x34\xda\x8f\x010\x00\x89\x9a\xca\xc8\xb5\x25\x42\x07\x31\x7f\x00"
            => ['grpc-status' => '0', 'grpc-message' => ''],
    ];

    private readonly int $stream;
    private ?Hpack $hpack = null;
    private bool $sent = false;
    private bool $answered = false;

    /** What the server has added to the stream's window, less what was sent. */
    private int $credit = 0;

    /** Bytes of DATA received since the server's window was last topped up. */
    private int $received = 0;

    private string $data = '';
    private ?int $messageLength = null;

    /** A header block that awaits its CONTINUATION, and the flags of its first frame. */
    private ?string $block = null;
    private int $blockFlags = 0;

    /** @var array<string, string>|null */
    private ?array $trailers = null;

    public function __construct(public readonly Connection $connection)
    {
        $this->stream = $connection->socket->traffic() | 1;
    }

    /** Sends the request, or as much as the server takes before it answers. */
    public function send(#[\SensitiveParameter] string $headers, string $message, float $deadline): void
    {
        $connection = $this->connection;
        $frames = Connection::frame(Connection::HEADERS, self::END_HEADERS, $this->stream, $headers);
        $prefix = \pack('CN', 0, \strlen($message));
        // The offset counts from the message's start, so that its 5-byte prefix needs no copy of it.
        for ($at = -5, $end = \strlen($message); $at < $end && $this->trailers === null;) {
            $size = \min($end - $at, Connection::MAX_FRAME, $connection->sendWindow, $this->window());
            if ($size > 0) {
                $part = $at < 0
                    ? \substr($prefix . \substr($message, 0, $size), $at + 5, $size)
                    : \substr($message, $at, $size);
                $at += $size;
                $connection->sendWindow -= $size;
                $this->credit -= $size;
                $frames .= Connection::frame(Connection::DATA, $at === $end ? self::END_STREAM : 0, $this->stream, $part);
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
        while (($message = $this->takeMessage()) === null) {
            if ($this->trailers !== null) {
                return $this->checkStatus();
            }
            if (!$this->step($deadline)) {
                return null;
            }
        }

        return $message;
    }

    /** Returns the one message of a unary call. */
    public function reply(float $deadline): string
    {
        $message = $this->receive($deadline);
        if ($message !== null && $this->receive($deadline) !== null) {
            throw Failures::protocol('more than one reply');
        }
        if ($this->trailers === null) {
            throw Failures::deadline($this->connection->socket->address);
        }

        return $message ?? throw Failures::protocol('an OK status with no reply');
    }

    /** Whether the status has arrived. */
    public function ended(): bool
    {
        return $this->trailers !== null;
    }

    /** Hands the connection on if both sides finished the stream. Otherwise closes it, which cancels the call. */
    public function finish(): void
    {
        if ($this->sent && $this->trailers !== null) {
            $this->connection->suspend();
        } else {
            $this->connection->socket->close();
        }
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
        // Only a server that answers before it has the request can pile up data here.
        if ($awaitWindow && $this->step($deadline) && \strlen($this->data) > self::MAX_MESSAGE_BYTES) {
            throw Failures::protocol('a reply to an unfinished request');
        }
    }

    /** Acts on one frame. Returns false at the deadline. */
    private function step(float $deadline): bool
    {
        if ($this->stream > ($this->connection->lastStream ?? \PHP_INT_MAX)) {
            throw Failures::refused($this->connection->socket->address);
        }
        try {
            $frame = $this->connection->next($deadline);
        } catch (StatusException $failure) {
            throw $this->sent ? new StatusException($failure->getMessage(), $failure->getCode()) : $failure;
        }
        if ($frame !== null) {
            $this->dispatch(...$frame);
        }

        return $frame !== null;
    }

    private function dispatch(int $type, int $flags, int $stream, string $payload): void
    {
        if (($this->block !== null) !== ($type === Connection::CONTINUATION)) {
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
            Connection::HEADERS => $this->onHeaders($flags, $payload),
            Connection::CONTINUATION => $this->onBlock($flags, $payload),
            Connection::WINDOW_UPDATE => $this->credit += self::number($payload) & Connection::MAX_WINDOW,
            Connection::RST_STREAM => throw Failures::reset($this->connection->socket->address, self::number($payload)),
            Connection::PUSH_PROMISE => throw Failures::protocol('a push'),
            default => null,
        };
    }

    private function onData(int $flags, string $payload): void
    {
        if (!$this->answered || $flags & self::END_STREAM) {
            throw Failures::protocol('a reply without headers or without a status');
        }
        $this->data .= $flags & self::PADDED ? self::unpad($payload) : $payload;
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

    private function onHeaders(int $flags, string $payload): void
    {
        $payload = $flags & self::PADDED ? self::unpad($payload) : $payload;
        $this->blockFlags = $flags;
        $this->onBlock($flags, $flags & self::PRIORITY ? \substr($payload, 5) : $payload);
    }

    private function onBlock(int $flags, string $fragment): void
    {
        $this->block .= $fragment;
        if (\strlen($this->block) > self::MAX_HEADER_BYTES) {
            throw Failures::protocol('headers of more than 64 KiB');
        }
        if (($flags & self::END_HEADERS) === 0) {
            return;
        }
        $headers = self::USUAL_HEADERS[$this->block] ?? $this->decode($this->block);
        $this->block = null;
        if ($this->blockFlags & self::END_STREAM) {
            $this->trailers = $headers;
        } elseif ($this->answered) {
            throw Failures::protocol('trailers that do not end the stream');
        } elseif (($headers[':status'] ?? '') !== '200' || !\str_starts_with($headers['content-type'] ?? '', 'application/grpc')) {
            throw Failures::status($this->connection->socket->address, $headers);
        }
        $this->answered = true;
    }

    /** @return array<string, string> */
    private function decode(string $block): array
    {
        $this->hpack ??= new Hpack($this->connection->persistent ? 0 : Hpack::DEFAULT_TABLE_BYTES);

        return $this->hpack->decode($block);
    }

    private function takeMessage(): ?string
    {
        if ($this->messageLength === null) {
            if (!isset($this->data[4])) {
                return null;
            }
            $this->messageLength = \unpack('N', $this->data, 1)[1];
            if ($this->data[0] !== "\0") {
                throw Failures::protocol('a compressed message, which was not asked for');
            }
            if ($this->messageLength > self::MAX_MESSAGE_BYTES) {
                throw new StatusException("a reply of $this->messageLength bytes is over 64 MiB", Status::RESOURCE_EXHAUSTED);
            }
            $this->data = \substr($this->data, 5);
        }
        if (\strlen($this->data) < $this->messageLength) {
            return null;
        }
        $message = \substr($this->data, 0, $this->messageLength);
        $this->data = \substr($this->data, $this->messageLength);
        $this->messageLength = null;

        return $message;
    }

    private function checkStatus(): null
    {
        if (($this->trailers['grpc-status'] ?? null) !== '0') {
            throw Failures::status($this->connection->socket->address, $this->trailers);
        }

        return $this->data === '' && $this->messageLength === null
            ? null
            : throw Failures::protocol('a message is cut short');
    }

    private static function unpad(string $payload): string
    {
        return $payload !== '' && \ord($payload[0]) < \strlen($payload)
            ? \substr($payload, 1, \strlen($payload) - 1 - \ord($payload[0]))
            : throw Failures::protocol('more padding than frame');
    }

    private static function number(string $payload): int
    {
        return \strlen($payload) === 4 ? \unpack('N', $payload)[1] : throw Failures::protocol('a malformed frame');
    }
}
