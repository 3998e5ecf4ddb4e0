<?php

declare(strict_types=1);

namespace Corral\Transport;

/**
 * Decodes the header blocks of one connection (RFC 7541).
 *
 * @internal
 */
final class Hpack
{
    private const ENTRY_OVERHEAD = 32;

    /** Appendix A, from index 1. */
    private const STATIC_TABLE = [
        [':authority', ''], [':method', 'GET'], [':method', 'POST'], [':path', '/'], [':path', '/index.html'],
        [':scheme', 'http'], [':scheme', 'https'], [':status', '200'], [':status', '204'], [':status', '206'],
        [':status', '304'], [':status', '400'], [':status', '404'], [':status', '500'], ['accept-charset', ''],
        ['accept-encoding', 'gzip, deflate'], ['accept-language', ''], ['accept-ranges', ''], ['accept', ''],
        ['access-control-allow-origin', ''], ['age', ''], ['allow', ''], ['authorization', ''],
        ['cache-control', ''], ['content-disposition', ''], ['content-encoding', ''], ['content-language', ''],
        ['content-length', ''], ['content-location', ''], ['content-range', ''], ['content-type', ''],
        ['cookie', ''], ['date', ''], ['etag', ''], ['expect', ''], ['expires', ''], ['from', ''], ['host', ''],
        ['if-match', ''], ['if-modified-since', ''], ['if-none-match', ''], ['if-range', ''],
        ['if-unmodified-since', ''], ['last-modified', ''], ['link', ''], ['location', ''], ['max-forwards', ''],
        ['proxy-authenticate', ''], ['proxy-authorization', ''], ['range', ''], ['referer', ''], ['refresh', ''],
        ['retry-after', ''], ['server', ''], ['set-cookie', ''], ['strict-transport-security', ''],
        ['transfer-encoding', ''], ['user-agent', ''], ['vary', ''], ['via', ''], ['www-authenticate', ''],
    ];

    /** @var list<array{string, string}> newest first */
    private array $table = [];
    private int $size = 0;
    private int $capacity;

    /** @param int $limit the table size that the server was allowed */
    public function __construct(private readonly int $limit)
    {
        $this->capacity = $limit;
    }

    /** @return array<string, string> the last value of each name */
    public function decode(string $block): array
    {
        $headers = [];
        for ($at = 0; isset($block[$at]);) {
            $first = \ord($block[$at]);
            if (($first & 0xe0) === 0x20) {
                $this->resize(self::integer($block, $at, 0x1f));
                continue;
            }
            [$name, $value] = match (true) {
                $first >= 0x80 => $this->entry(self::integer($block, $at, 0x7f)),
                $first >= 0x40 => $this->remember($this->literal($block, $at, 0x3f)),
                default => $this->literal($block, $at, 0x0f),
            };
            $headers[$name] = $value;
        }

        return $headers;
    }

    /** @return array{string, string} */
    private function entry(int $index): array
    {
        return self::STATIC_TABLE[$index - 1]
            ?? $this->table[$index - 1 - \count(self::STATIC_TABLE)]
            ?? throw Failures::protocol("header $index is not in the HPACK table");
    }

    /** @return array{string, string} */
    private function literal(string $block, int &$at, int $mask): array
    {
        $index = self::integer($block, $at, $mask);

        return [$index === 0 ? self::string($block, $at) : $this->entry($index)[0], self::string($block, $at)];
    }

    /**
     * @param array{string, string} $entry
     * @return array{string, string}
     */
    private function remember(array $entry): array
    {
        \array_unshift($this->table, $entry);
        $this->size += \strlen($entry[0]) + \strlen($entry[1]) + self::ENTRY_OVERHEAD;
        $this->resize($this->capacity);

        return $entry;
    }

    private function resize(int $capacity): void
    {
        if ($capacity > $this->limit) {
            throw Failures::protocol('the HPACK table is larger than allowed');
        }
        $this->capacity = $capacity;
        while ($this->size > $capacity) {
            [$name, $value] = \array_pop($this->table);
            $this->size -= \strlen($name) + \strlen($value) + self::ENTRY_OVERHEAD;
        }
    }

    private static function integer(string $block, int &$at, int $mask): int
    {
        $number = self::byte($block, $at) & $mask;
        if ($number < $mask) {
            return $number;
        }
        for ($shift = 0; $shift <= 28; $shift += 7) {
            $byte = self::byte($block, $at);
            $number += ($byte & 0x7f) << $shift;
            if ($byte < 0x80) {
                return $number;
            }
        }

        throw Failures::protocol('a number in a header block is too long');
    }

    private static function string(string $block, int &$at): string
    {
        $start = $at;
        $length = self::integer($block, $at, 0x7f);
        $bytes = \substr($block, $at, $length);
        if (\strlen($bytes) < $length) {
            throw Failures::protocol('a header block is cut short');
        }
        $at += $length;

        return \ord($block[$start]) >= 0x80 ? Huffman::decode($bytes) : $bytes;
    }

    private static function byte(string $block, int &$at): int
    {
        return \ord($block[$at++] ?? throw Failures::protocol('a header block is cut short'));
    }
}
