<?php

declare(strict_types=1);

namespace Corral\Tests\Transport;

use Corral\Transport\Connection;

/** The HTTP/2 frames of a scripted server. */
final class Frames
{
    public const RESPONSE_BLOCK = "\x88\x0f\x10\x10application/grpc";

    public static function headers(int $stream = 1): string
    {
        return Connection::frame(Connection::HEADERS, 4, $stream, self::RESPONSE_BLOCK);
    }

    public static function message(string $message, int $stream = 1): string
    {
        return Connection::frame(Connection::DATA, 0, $stream, pack('CN', 0, strlen($message)) . $message);
    }

    public static function trailers(string $code = '0', string $message = '', int $stream = 1): string
    {
        $block = "\0\x0bgrpc-status" . chr(strlen($code)) . $code
            . "\0\x0cgrpc-message" . chr(strlen($message)) . $message;

        return Connection::frame(Connection::HEADERS, 5, $stream, $block);
    }

    public static function reply(string $message, int $stream = 1): string
    {
        return self::headers($stream) . self::message($message, $stream) . self::trailers(stream: $stream);
    }

    public static function reset(int $error, int $stream = 1): string
    {
        return Connection::frame(Connection::RST_STREAM, 0, $stream, pack('N', $error));
    }

    public static function goAway(int $lastStream): string
    {
        return Connection::frame(Connection::GOAWAY, 0, 0, pack('NN', $lastStream, 0));
    }

    public static function window(int $stream, int $bytes): string
    {
        return Connection::frame(Connection::WINDOW_UPDATE, 0, $stream, pack('N', $bytes));
    }

    public static function initialWindow(int $bytes): string
    {
        return Connection::frame(Connection::SETTINGS, 0, 0, pack('nN', 4, $bytes));
    }

    /** @return list<array{type: int, flags: int, stream: int, payload: string}> */
    public static function parse(string $bytes): array
    {
        for ($frames = [], $at = 0; $at < strlen($bytes); $at += 9 + $length) {
            $length = unpack('N', $bytes, $at)[1] >> 8;
            $payload = substr($bytes, $at + 9, $length);
            $frames[] = unpack('x3/Ctype/Cflags/Nstream', $bytes, $at) + ['payload' => $payload];
        }

        return $frames;
    }
}
