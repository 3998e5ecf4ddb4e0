<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Internal\Halves;
use Corral\Internal\Loading;
use Corral\Internal\Part;
use Corral\Result;

/**
 * A value that was loaded with no lease, as a part of the callbacks that read it while this process holds it.
 *
 * @internal
 */
final class Aside
{
    /** @param array<int, Part> $sources the held values that it was built from. A commit sends those first. */
    public function __construct(
        private readonly Halves $halves,
        private readonly Part $part,
        private readonly array $sources,
    ) {
    }

    public function use(): void
    {
        if ($parts = Loading::parts()) {
            $parts->unsent[spl_object_id($this->part)] = $this->part;
            $this->halves->used($this->part);
        }
    }

    /** The loader that stores the value reads it too, which gives the entry its inherited tags and its ends. */
    public function reading(\Closure $copy): \Closure
    {
        return function () use ($copy): mixed {
            $this->use();

            return $copy();
        };
    }

    /**
     * A source may have been invalidated before this value's load began. Only the source's own fill shows that.
     *
     * @param \Closure(callable): Result<mixed> $fill
     */
    public function filling(\Closure $fill): \Closure
    {
        return function (callable $loader) use ($fill): Result {
            $this->part->spoiled = in_array(true, array_column([$this->part, ...$this->sources], 'spoiled'), true);
            $result = $fill($loader);
            $this->part->spoiled = $result->freshFor <= 0;

            return $result;
        };
    }
}
