<?php

declare(strict_types=1);

namespace Corral\Tests\Laravel;

use Illuminate\Support\Facades\Cache;

/** Prints what it reads. It also serves as the loader of `corral:warm`. */
final class Job
{
    public function __construct(private readonly string $key = '', private readonly bool $fail = false)
    {
    }

    public function __invoke(): string
    {
        return 'warmed';
    }

    public function handle(): void
    {
        echo Cache::flexible($this->key, [600, 1200], static fn () => 'new'), "\n";
        if ($this->fail) {
            throw new \RuntimeException('the job failed');
        }
    }
}
