<?php

declare(strict_types=1);

namespace Corral\Transport;

/**
 * The protobuf wire format, for the generated classes in Corral\Rpc.
 * Readers advance $at past what they return.
 *
 * @internal
 */
final class Wire
{
    private const MAX_GROUP_DEPTH = 100;

    public static function varint(int $number): string
    {
        $bytes = '';
        while ($number & ~0x7f) {
            $bytes .= \chr($number & 0x7f | 0x80);
            $number = $number >> 7 & 0x01ffffffffffffff;
        }

        return $bytes . \chr($number);
    }

    public static function int32(int $number, string $field): string
    {
        return $number << 32 >> 32 === $number
            ? self::varint($number)
            : throw self::invalid("$field must fit in 32 bits, got $number");
    }

    public static function uint32(int $number, string $field): string
    {
        return $number >> 32 === 0
            ? self::varint($number)
            : throw self::invalid("$field must be from 0 to 4294967295, got $number");
    }

    public static function bytes(string $bytes): string
    {
        return self::varint(\strlen($bytes)) . $bytes;
    }

    public static function text(string $text, string $field): string
    {
        return \preg_match('//u', $text) === 1
            ? self::varint(\strlen($text)) . $text
            : throw self::invalid("$field is not valid UTF-8");
    }

    public static function readVarint(string $bytes, int &$at): int
    {
        for ($number = 0, $shift = 0; $shift < 64 && isset($bytes[$at]); $shift += 7) {
            $byte = \ord($bytes[$at++]);
            $number |= ($byte & 0x7f) << $shift;
            if ($byte < 0x80) {
                return $number;
            }
        }

        throw self::malformed('a number is cut short or too long');
    }

    public static function readBytes(string $bytes, int &$at): string
    {
        return self::take($bytes, $at, self::readVarint($bytes, $at));
    }

    public static function readDouble(string $bytes, int &$at): float
    {
        return \unpack('e', self::take($bytes, $at, 8))[1];
    }

    /** Passes over the field whose tag was just read. */
    public static function skip(string $bytes, int &$at, int $tag, int $depth = 0): void
    {
        if ($tag < 8 || $tag > 0xffffffff) {
            throw self::malformed('a field number is out of range');
        }
        match ($tag & 7) {
            0 => self::readVarint($bytes, $at),
            1 => self::take($bytes, $at, 8),
            2 => self::readBytes($bytes, $at),
            3 => self::skipGroup($bytes, $at, $tag + 1, $depth + 1),
            5 => self::take($bytes, $at, 4),
            default => throw self::malformed('a field has no valid wire type'),
        };
    }

    private static function skipGroup(string $bytes, int &$at, int $endTag, int $depth): void
    {
        if ($depth > self::MAX_GROUP_DEPTH) {
            throw self::malformed('groups are nested too deeply');
        }
        while (($tag = self::readVarint($bytes, $at)) !== $endTag) {
            self::skip($bytes, $at, $tag, $depth);
        }
    }

    private static function take(string $bytes, int &$at, int $length): string
    {
        if ($length < 0 || $length > \strlen($bytes) - $at) {
            throw self::malformed('a field is longer than its message');
        }
        $at += $length;

        return \substr($bytes, $at - $length, $length);
    }

    private static function invalid(string $cause): StatusException
    {
        return new StatusException($cause, Status::INVALID_ARGUMENT, false);
    }

    private static function malformed(string $cause): StatusException
    {
        return new StatusException("malformed protobuf message: $cause", Status::INTERNAL);
    }
}
