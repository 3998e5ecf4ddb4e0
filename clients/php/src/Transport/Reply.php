<?php

declare(strict_types=1);

namespace Corral\Transport;

/**
 * Assembles a call's HEADERS, CONTINUATION and DATA frames into messages and a status.
 *
 * @internal
 */
final class Reply
{
    public const END_STREAM = 0x01;
    public const END_HEADERS = 0x04;

    private const PADDED = 0x08;
    private const PRIORITY = 0x20;
    private const MAX_MESSAGE_BYTES = 64 << 20;
    private const MAX_HEADER_BYTES = 64 << 10;

    /** What Corral's server sends around a good reply. Neither block touches the HPACK table. */
    private const USUAL_HEADERS = [
        "\x88\x0f\x10\x8b\x1d\x75\xd0\x62\x0d\x26\x3d\x4c\x4d\x65\x64"
            => [':status' => '200', 'content-type' => 'application/grpc'],
        "\x00\x88\x9a\xca\xc8\xb2\x12\x34\xda\x8f\x010\x00\x89\x9a\xca\xc8\xb5\x25\x42\x07\x31\x7f\x00"
            => ['grpc-status' => '0', 'grpc-message' => ''],
    ];

    /** A header block that awaits its CONTINUATION. */
    public ?string $block = null;

    /** @var array<string, string>|null once the server has ended the stream */
    public ?array $trailers = null;

    private ?Hpack $hpack = null;
    private bool $started = false;
    private bool $blockEndsStream = false;
    private string $data = '';
    private ?int $messageLength = null;

    public function __construct(private readonly Connection $connection)
    {
    }

    public function addHeaders(int $flags, string $payload): void
    {
        $payload = $flags & self::PADDED ? self::unpad($payload) : $payload;
        $this->blockEndsStream = ($flags & self::END_STREAM) !== 0;
        $this->addToBlock($flags, $flags & self::PRIORITY ? \substr($payload, 5) : $payload);
    }

    public function addToBlock(int $flags, string $fragment): void
    {
        $this->block .= $fragment;
        if (\strlen($this->block) > self::MAX_HEADER_BYTES) {
            throw Failures::protocol('headers of more than 64 KiB');
        }
        if ($flags & self::END_HEADERS) {
            $this->accept(self::USUAL_HEADERS[$this->block]
                ?? ($this->hpack ??= new Hpack($this->connection->tableBytes()))->decode($this->block));
            $this->block = null;
        }
    }

    public function addData(int $flags, string $payload): void
    {
        if (!$this->started || $flags & self::END_STREAM) {
            throw Failures::protocol('a reply without headers or without a status');
        }
        // Messages are taken as they come, except while the request is still being sent.
        if (\strlen($this->data) > self::MAX_MESSAGE_BYTES) {
            throw Failures::protocol('a long reply to an unfinished request');
        }
        $this->data .= $flags & self::PADDED ? self::unpad($payload) : $payload;
    }

    /** Returns the next message if all of it is here. */
    public function takeMessage(): ?string
    {
        if ($this->messageLength === null) {
            if (!isset($this->data[4])) {
                return null;
            }
            if ($this->data[0] !== "\0") {
                throw Failures::protocol('a compressed message, which was not asked for');
            }
            $length = \unpack('N', $this->data, 1)[1];
            $this->messageLength = $length <= self::MAX_MESSAGE_BYTES
                ? $length
                : throw new StatusException("a reply of $length bytes is over 64 MiB", Status::RESOURCE_EXHAUSTED);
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

    /** Throws unless the stream, whose messages have all been taken, ended well. */
    public function checkStatus(): void
    {
        if (($this->trailers['grpc-status'] ?? null) !== '0') {
            throw Failures::status($this->connection->socket->address, $this->trailers);
        }
        if ($this->data !== '' || $this->messageLength !== null) {
            throw Failures::protocol('a message is cut short');
        }
    }

    /** @param array<string, string> $headers */
    private function accept(array $headers): void
    {
        if ($this->blockEndsStream) {
            $this->trailers = $headers;

            return;
        }
        if ($this->started) {
            throw Failures::protocol('trailers that do not end the stream');
        }
        $type = $headers['content-type'] ?? '';
        if (($headers[':status'] ?? '') !== '200' || !\str_starts_with($type, 'application/grpc')) {
            throw Failures::status($this->connection->socket->address, $headers);
        }
        $this->started = true;
    }

    private static function unpad(string $payload): string
    {
        return $payload !== '' && \ord($payload[0]) < \strlen($payload)
            ? \substr($payload, 1, \strlen($payload) - 1 - \ord($payload[0]))
            : throw Failures::protocol('more padding than frame');
    }
}
