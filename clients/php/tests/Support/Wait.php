<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

final class Wait
{
    /** Long enough for a loaded machine. Only a failing test waits this long. */
    public const SECONDS = 30.0;

    /**
     * Polls until the condition gives something other than null or false, and returns that.
     *
     * @template T
     * @param callable(): (T|null|false) $condition
     * @return T
     */
    public static function until(string $what, callable $condition, float $seconds = self::SECONDS): mixed
    {
        $deadline = hrtime(true) + $seconds * 1e9;
        while (($result = $condition()) === null || $result === false) {
            if (hrtime(true) > $deadline) {
                throw new \RuntimeException("waited $seconds s for $what");
            }
            usleep(5000);
        }

        return $result;
    }
}
