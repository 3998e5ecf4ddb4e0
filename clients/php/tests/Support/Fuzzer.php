<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

use Random\Engine\Xoshiro256StarStar;
use Random\Randomizer;

/** Damages bytes, the same way for the same seed. $FUZZ_SEED shifts every seed. */
final class Fuzzer
{
    public readonly Randomizer $random;

    public function __construct(int $seed)
    {
        $this->random = new Randomizer(new Xoshiro256StarStar($seed + (int) getenv('FUZZ_SEED')));
    }

    public function mutate(string $bytes): string
    {
        for ($edits = $this->random->getInt(1, 3); $edits > 0; $edits--) {
            $at = $this->random->getInt(0, strlen($bytes));
            $length = $this->random->getInt(1, 12);
            $bytes = match ($this->random->getInt(0, 6)) {
                0 => substr_replace($bytes, $this->random->getBytes(1), $at, 1),
                1 => substr_replace($bytes, chr($length - 1), $at, 1),
                2 => substr_replace($bytes, $this->random->getBytes($length), $at, 0),
                3 => substr_replace($bytes, str_repeat("\xff", $length), $at, $length),
                4 => substr_replace($bytes, '', $at, $length),
                5 => substr_replace($bytes, substr($bytes, $at, $length), $at, 0),
                6 => substr($bytes, 0, $at),
            };
        }

        return $bytes;
    }

    /**
     * @template T
     * @param list<T> $choices
     * @return T
     */
    public function pick(array $choices): mixed
    {
        return $choices[$this->random->getInt(0, count($choices) - 1)];
    }
}
