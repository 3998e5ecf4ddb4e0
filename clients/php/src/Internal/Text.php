<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\InvalidArgumentException;

/**
 * Makes users' text fit for the wire and for a log.
 *
 * @internal
 */
final class Text
{
    /** A key or tag as it is sent. Every client makes the same digest of one that the API would refuse. */
    public static function name(string $name, string $kind = 'key'): string
    {
        if ($name === '') {
            throw new InvalidArgumentException("a $kind must not be empty");
        }

        return \strlen($name) <= 1024 && \preg_match('//u', $name) === 1 ? $name : 'sha256:' . \hash('sha256', $name);
    }

    /**
     * @param iterable<mixed> $names
     * @return list<string> without repeats, as they are sent
     */
    public static function names(iterable $names, string $kind): array
    {
        return \array_map(static fn (string $name): string => self::name($name, $kind), self::strings($names, $kind));
    }

    /**
     * @param iterable<mixed> $names integers are taken too, since PHP makes them of numeric array keys
     * @return list<string> without repeats
     */
    public static function strings(iterable $names, string $kind = 'key'): array
    {
        $strings = [];
        foreach ($names as $name) {
            if (!\is_string($name) && !\is_int($name)) {
                throw new InvalidArgumentException("a $kind must be a string, not " . \get_debug_type($name));
            }
            $strings[$name] = (string) $name;
        }

        return \array_values($strings);
    }

    public static function quote(string $text): string
    {
        return '"' . self::line(\strlen($text) > 200 ? \substr($text, 0, 200) . '...' : $text) . '"';
    }

    /** Valid UTF-8 with no control character, from at most 1,000 bytes of $text. */
    public static function line(string $text): string
    {
        $valid = \json_decode(\json_encode(\substr($text, 0, 1000), \JSON_INVALID_UTF8_SUBSTITUTE));

        return \preg_replace_callback('/\p{Cc}/u', static fn (array $at): string => \rawurlencode($at[0]), $valid);
    }
}
