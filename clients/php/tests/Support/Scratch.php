<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

/** A temporary directory that is removed with this object. */
final class Scratch
{
    public readonly string $path;
    private readonly int $owner;

    public function __construct()
    {
        $this->path = sys_get_temp_dir() . '/corral-' . bin2hex(random_bytes(6));
        $this->owner = getmypid();
        mkdir($this->path);
    }

    public function __destruct()
    {
        if ($this->owner === getmypid()) {
            exec('rm -rf ' . escapeshellarg($this->path));
        }
    }

    /** Returns the file's path. */
    public function write(string $name, string $contents): string
    {
        file_put_contents("$this->path/$name", $contents);

        return "$this->path/$name";
    }
}
