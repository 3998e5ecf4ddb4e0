<?php

declare(strict_types=1);

namespace Corral\Internal;

/**
 * Finds the objects that unserialize() silently turns into __PHP_Incomplete_Class.
 *
 * @internal
 */
final class SerializedClasses
{
    /**
     * @param list<class-string>|bool $allowed
     * @throws \UnexpectedValueException naming a class that is not loaded or not allowed
     */
    public static function check(string $bytes, array|bool $allowed): void
    {
        $allowed = $allowed === true ? null : array_change_key_case(array_flip($allowed ?: []));
        preg_match_all('/[OC]:\d+:"\K[^"]*/', $bytes, $names);
        $refused = array_filter(
            array_flip($names[0]),
            static fn (int|string $name): bool => !class_exists("$name", false)
                || ($allowed !== null && !isset($allowed[strtolower("$name")])),
            ARRAY_FILTER_USE_KEY,
        );
        // What looks like an object may be the inside of a string. Only the slower walk can tell.
        foreach ($refused === [] ? [] : self::names($bytes) as $name) {
            if (isset($refused[$name])) {
                throw new \UnexpectedValueException('class ' . Text::quote($name) . ' is missing or not allowed');
            }
        }
    }

    /** @return \Generator<string> */
    private static function names(string $bytes): \Generator
    {
        $offset = 0;
        while (preg_match('/([sEOC]):(\d+):"/', $bytes, $at, PREG_OFFSET_CAPTURE, $offset)) {
            $start = $at[0][1] + strlen($at[0][0]);
            $length = min((int) $at[2][0], strlen($bytes) - $start);
            if ($at[1][0] === 'O' || $at[1][0] === 'C') {
                yield substr($bytes, $start, $length);
            }
            $offset = $start + $length;
        }
    }
}
