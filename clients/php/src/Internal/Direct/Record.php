<?php

declare(strict_types=1);

namespace Corral\Internal\Direct;

use Corral\Rpc\Entry;
use Corral\Rpc\Freshness;

/**
 * The names in Valkey, and the rule by which a record is plainly fresh. conformance/vectors/store-names.json and
 * direct-reads.json pin them for every client.
 *
 * @internal
 */
final class Record
{
    public const READER_VERSION = 1;

    /** One under 2^56, as all that a server writes are, so that no sum overflows. */
    private const VARINT = '[\x80-\xff]{0,7}+[\0-\x7f]';

    /**
     * The start of a record, whose fields a server writes in the order of stored.proto: the revision, Record's numbers,
     * and Value's. PHP code takes several times as long to find these, and a hit is little else.
     */
    private const HEAD = '/\A(?!\0{8}|\xff{8}).{8} (?:\x09.{8})? (?:\x10' . self::VARINT . ')?'
        . '(?:\x18(' . self::VARINT . '))? (?:\x20(' . self::VARINT . '))? \x28(?!\0)(' . self::VARINT . ')'
        . '\x32(' . self::VARINT . ') \K \x09(.{8}) (?:\x10(' . self::VARINT . '))? (\x18\x01)?'
        . '\x20(' . self::VARINT . ') (?:\x28(' . self::VARINT . '))? (?:\x30(' . self::VARINT . '))?'
        . '(?:\x38(' . self::VARINT . '))? (?:\x40(' . self::VARINT . '))? (?=(.*)\x7d(.{4})\z)/sx';

    /** Fields after those, each as its number times 8 plus its wire type. First those of Record. */
    private const LEASE = 58;
    private const BACKOFF = 74;
    private const PASS_UNTIL = 80;
    private const SETTLE_UNTIL = 88;
    private const MIN_READER = 112;

    /** Of Value. */
    private const TAGS = 74;
    private const STAMP = 82;
    private const IS_COUNTER = 88;
    private const WRITER = "\x62";
    private const RESTAMPED = 104;
    private const PROVISIONAL_UNTIL = 112;

    /** Of Stamp, Lease and Backoff. */
    private const INCARNATION = 9;
    private const COUNTER = 16;
    private const LIVE_UNTIL = 32;
    private const RETRY_AT = 24;

    /** @param string $kind "" for the record of "NAMESPACE:KEY", or "ledger:" for the ledger of "NAMESPACE" */
    public static function name(string $rest, string $kind = ''): string
    {
        $digest = \strtr(\base64_encode(\substr(\hash('xxh64', $rest, true), 0, 3)), '+/', '-_');

        return "corral:v1:$kind{{$digest}}:$rest";
    }

    /** The cluster slot of a name(): the CRC-16 of its digest. */
    public static function slot(string $name): int
    {
        for ($crc = 0, $at = \strpos($name, '{') + 1, $end = $at + 4; $at < $end; $at++) {
            $byte = $crc >> 8 ^ \ord($name[$at]);
            $byte ^= $byte >> 4;
            $crc = ($crc << 8 ^ $byte << 12 ^ $byte << 5 ^ $byte) & 0xffff;
        }

        return $crc & 0x3fff;
    }

    /**
     * Returns the entry if the record alone shows nothing against it. One with tags must also pass ledgerAllows().
     * One that must not draw for an early refresh gets no rebuild time, and so never wins. Its provisionalMs shows
     * only whether it is provisional.
     *
     * @param mixed $reply to HMGET of m, v and V
     * @param array<array-key, mixed>|null $about is set to what ledgerAllows() needs
     * @SuppressWarnings(PHPMD.CyclomaticComplexity) one flat check a field, and each call would cost every hit more
     */
    public static function entry(mixed $reply, int $nowMs, ?array &$about): ?Entry
    {
        if (!\is_string($meta = $reply['m'] ?? null) || \preg_match(self::HEAD, $meta, $head) !== 1) {
            return null;
        }
        [$numbers, $softFence, $hardFence, $filled, $length, $version, $size, $notFound, $storedAt, $freshMs, $staleMs,
            $staleIfErrorMs, $rebuildMs, $rest, $checksum] = $head;
        if (\hash('crc32c', \substr($meta, 8, -5), true) !== \strrev($checksum)) {
            return null;
        }
        $bytes = (string) ($reply['v'] === false ? $reply['V'] : $reply['v']);
        $storedAt = self::number($storedAt);
        $freshForMs = $storedAt - $nowMs + self::number($freshMs);
        $length = (isset($length[1]) ? self::number($length) : \ord($length)) - \strlen($numbers);
        if (
            $freshForMs <= 0
            || ($softFence !== '' && self::number($filled) <= self::number($softFence))
            || ($hardFence !== '' && self::number($filled) <= self::number($hardFence))
            || self::number($size) !== \strlen($bytes)
            || $length < 0
            || $length > \strlen($rest)
        ) {
            return null;
        }
        $rebuildMs = $rebuildMs === '' ? null : self::number($rebuildMs);
        $began = $rebuildMs === null ? null : $storedAt - $rebuildMs;
        if ($length < \strlen($rest)) {
            $record = self::fields(\substr($rest, $length), self::LEASE);
            if ($record === null || ($record[self::MIN_READER] ?? 0) > self::READER_VERSION) {
                return null;
            }
            $rebuildMs = self::mayRefresh($record, $nowMs) ? $rebuildMs : 0;
            $settling = $began !== null && $began < ($record[self::SETTLE_UNTIL] ?? 0);
        }
        // Most values have only their writer's name left, and a PROVISIONAL_UNTIL of 0.
        $plain = $length > 3 && $length < 132 && $rest[0] === self::WRITER && \ord($rest[1]) === $length - 4
            && $rest[$length - 2] === "\x70" && $rest[$length - 1] === "\0";
        $about = $plain ? [] : self::fields(\substr($rest, 0, $length), self::TAGS);
        if ($about === null) {
            return null;
        }
        $about === [] || $about['began'] = $began;

        return new Entry(
            $bytes,
            $notFound !== '',
            \unpack('P', $version)[1],
            Freshness::FRESH,
            $nowMs > $storedAt ? $nowMs - $storedAt : 0,
            $freshForMs,
            $rebuildMs ?? 0,
            $about[self::TAGS] ?? [],
            $staleMs === '' ? 0 : self::number($staleMs),
            $staleIfErrorMs === '' ? 0 : self::number($staleIfErrorMs),
            !empty($about[self::IS_COUNTER]),
            false,
            empty($settling) && empty($about[self::PROVISIONAL_UNTIL]) ? null : $freshForMs,
        );
    }

    /**
     * @param list<string> $tags
     * @return list<string> the members of the ledger that ledgerAllows() looks at
     */
    public static function members(array $tags): array
    {
        $members = ['incarnation', 'floor', 'watermark'];
        foreach ($tags as $tag) {
            \array_push($members, "s:$tag", "h:$tag", "u:$tag");
        }

        return $members;
    }

    /**
     * @param array<array-key, mixed> $about from entry()
     * @param list<string|false> $scores of the members() of the entry's tags, as Valkey writes them; false if absent
     */
    public static function ledgerAllows(array $about, array $scores): bool
    {
        $stamp = self::fields($about[self::STAMP][0] ?? '');
        $counter = $stamp[self::COUNTER] ?? 0;
        $incarnation = $stamp[self::INCARNATION] ?? 0;
        $settledAt = 0;
        foreach ($scores as $index => $score) {
            if ($score === false || $index === 0) {
                continue;
            }
            // PHP would read "inf" as 0.
            $score = \is_numeric($score) ? \abs((float) $score) : \INF;
            if ($index % 3 === 2 && $index > 2) {
                $settledAt = \max($settledAt, $score);
            } elseif ($counter < $score) {
                return false;
            }
        }
        if (empty($about[self::RESTAMPED])) {
            $settledAt = \max($settledAt, \abs((float) $scores[1]));
        }

        return $incarnation !== 0 && (float) $incarnation === \abs((float) $scores[0])
            && ($about['began'] === null || ($about['began'] + 1) * 1000 > $settledAt);
    }

    /** @param array<int, int|list<string>> $record */
    private static function mayRefresh(array $record, int $nowMs): bool
    {
        return $nowMs >= ($record[self::PASS_UNTIL] ?? 0)
            && $nowMs >= (self::fields($record[self::LEASE][0] ?? '')[self::LIVE_UNTIL] ?? 0)
            && $nowMs >= (self::fields($record[self::BACKOFF][0] ?? '')[self::RETRY_AT] ?? 0);
    }

    /** Reads a VARINT by closing the gaps between its groups of 7 bits. Nothing is 0. */
    private static function number(string $varint): int
    {
        if (!isset($varint[1])) {
            return \ord($varint[0] ?? "\0");
        }
        $bits = \unpack('P', "$varint\0\0\0\0\0\0")[1];
        $bits = $bits & 0x007f007f007f007f | $bits >> 1 & 0x3f803f803f803f80;
        $bits = $bits & 0x00003fff00003fff | $bits >> 2 & 0x0fffc0000fffc000;

        return $bits & 0x0fffffff | $bits >> 4 & 0x00fffffff0000000;
    }

    /**
     * Reads a protobuf message. Wire would do, at three times the cost.
     *
     * @param int $first a field before this one belongs in HEAD, and must not be overlooked here
     * @return array<int, int|list<string>>|null by field; null if it is malformed
     * @SuppressWarnings(PHPMD.CyclomaticComplexity) as for entry()
     */
    private static function fields(string $bytes, int $first = 0): ?array
    {
        $fields = [];
        for ($at = 0, $end = \strlen($bytes); $at < $end;) {
            $field = \ord($bytes[$at++]);
            if ($field < $first) {
                return null;
            }
            if ($field >= 0x80) {
                // No field above 15 is known, so only its wire type matters.
                $field = $field & 7 | 0x80;
                $at = self::afterVarint($bytes, $at);
                if ($field === 0x80) {
                    $at = self::afterVarint($bytes, $at);
                    continue;
                }
            }
            if (($field & 5) === 0) {
                $number = \ord($bytes[$at++] ?? "\0");
                for ($shift = 7; $number >> $shift !== 0; $shift += 7) {
                    if ($shift === 56) {
                        return null;
                    }
                    // The next byte takes the place of the bit that announced it.
                    $number += \ord($bytes[$at++] ?? "\0") - 1 << $shift;
                }
                if ($field & 2) {
                    $fields[$field][] = \substr($bytes, $at, $number);
                    $at += $number;
                } else {
                    $fields[$field] = $number;
                }
            } elseif (($field & 7) === 1 && $at + 8 <= $end) {
                $fields[$field] = \unpack('P', $bytes, $at)[1];
                $at += 8;
            } elseif (($field & 7) === 5) {
                $at += 4;
            } else {
                return null;
            }
        }

        return $at === $end ? $fields : null;
    }

    private static function afterVarint(string $bytes, int $at): int
    {
        while (\ord($bytes[$at] ?? "\0") >= 0x80) {
            $at++;
        }

        return $at + 1;
    }
}
