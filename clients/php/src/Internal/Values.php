<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Codec;
use Corral\Exception\CodecException;
use Corral\Exception\InvalidArgumentException;
use Corral\Policy;
use Corral\Rpc;

/**
 * The stored form of a value and its lifetimes, which every client shares.
 *
 * @internal
 */
final class Values
{
    private const MARKER = "\0CZ";
    private const MAX_INFLATED = 64 << 20;

    /** @throws CodecException */
    public static function encode(mixed $value, Policy $policy): string
    {
        $bytes = ($policy->codec ?? Codec::serialize())->encode($value);
        if ($policy->compress && \strlen($bytes) >= 1024 && \strlen($bytes) <= self::MAX_INFLATED) {
            self::requireZlib();
            $packed = self::MARKER . '1' . \gzencode($bytes, 1);
            if (\strlen($packed) < \strlen($bytes)) {
                return $packed;
            }
        }

        return \str_starts_with($bytes, self::MARKER) ? self::MARKER . '0' . $bytes : $bytes;
    }

    /**
     * Returns what the codec wrote.
     *
     * @throws CodecException
     */
    public static function unwrap(string $stored): string
    {
        if (!\str_starts_with($stored, self::MARKER)) {
            return $stored;
        }

        return match ($stored[3] ?? '') {
            '0' => \substr($stored, 4),
            '1' => self::inflate(\substr($stored, 4)),
            default => throw new CodecException('the stored value has an unknown compression marker'),
        };
    }

    public static function lifetimes(Policy $policy): Rpc\Policy
    {
        return new Rpc\Policy(
            ttlMs: self::milliseconds(self::ttl($policy)),
            staleMs: self::milliseconds($policy->stale),
            staleIfErrorMs: self::milliseconds($policy->staleIfError),
            jitter: $policy->jitter,
        );
    }

    public static function ttl(Policy $policy): float
    {
        return $policy->ttl
            ?? throw new InvalidArgumentException('a ttl is required: pass one, or set it in the policy of a prefix');
    }

    public static function milliseconds(?float $seconds): int
    {
        return (int) \round(\min($seconds ?? 0, Policy::FOREVER) * 1000);
    }

    private static function inflate(string $gzip): string
    {
        self::requireZlib();
        // The limit of gzdecode() is checked only between blocks.
        $bytes = @\gzdecode($gzip, self::MAX_INFLATED + 1);

        return $bytes !== false && \strlen($bytes) <= self::MAX_INFLATED
            ? $bytes
            : throw new CodecException('the stored value is not gzip, or inflates to more than 64 MiB');
    }

    private static function requireZlib(): void
    {
        if (!\extension_loaded('zlib')) {
            throw new CodecException('compressed values need the zlib extension');
        }
    }
}
