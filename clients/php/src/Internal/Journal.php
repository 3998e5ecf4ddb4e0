<?php

declare(strict_types=1);

namespace Corral\Internal;

/**
 * Writes the file that L1 reads. The listener and the workers each have their own half of every cell,
 * so the listener takes no lock and no worker can overwrite what it recorded.
 *
 * @internal
 */
final class Journal
{
    private const LISTENER = 0;
    private const WORKER = 8;
    private const LOCK_WAIT = 100_000_000;

    /** @param resource $file */
    private function __construct(private readonly mixed $file, private readonly int $half)
    {
    }

    /**
     * Empties the file and trusts nothing.
     *
     * @param resource $file
     */
    public static function start(mixed $file): self
    {
        $journal = new self($file, self::LISTENER);
        $journal->write(0, str_repeat("\0", L1::HEADER + L1::CELLS * L1::CELL));
        $journal->write(L1::EPOCH, random_bytes(8));

        return $journal;
    }

    /**
     * Outdates this host's copies once a write of this process has ended, without waiting for its event.
     *
     * @param list<string> $keys
     * @param list<string> $tags
     */
    public static function recordOwnWrite(Host $host, L1 $l1, array $keys, array $tags, bool $all): void
    {
        $l1->reopen();
        $file = $host->open($l1->file, 'r+');
        if ($file === null) {
            return;
        }
        // The lock keeps times rising. A worker that was stopped while holding it must not stop the others.
        $giveUpAt = hrtime(true) + self::LOCK_WAIT;
        while (!flock($file, LOCK_EX | LOCK_NB) && hrtime(true) < $giveUpAt) {
            usleep(100);
        }
        (new self($file, self::WORKER))->record($keys, $tags, $all);
        flock($file, LOCK_UN);
    }

    /**
     * @param list<string> $keys
     * @param list<string> $tags
     */
    public function record(array $keys, array $tags, bool $all): void
    {
        $now = pack('q', hrtime(true));
        foreach ($keys as $key) {
            $this->write(L1::cell($key, false) + $this->half, $now);
        }
        foreach ($tags as $tag) {
            $this->write(L1::cell($tag, true) + $this->half, $now);
        }
        if ($all) {
            $this->write(L1::ALL + $this->half, $now);
        }
        $this->write(L1::ANY + $this->half, $now);
    }

    public function trustUntil(int $time): void
    {
        $this->write(0, pack('q', $time));
    }

    public function wasDeleted(): bool
    {
        return fstat($this->file)['nlink'] === 0;
    }

    private function write(int $offset, string $bytes): void
    {
        $written = fseek($this->file, $offset) === 0 && @fwrite($this->file, $bytes) === strlen($bytes);
        // A listener must stop rather than go on vouching for the file. It never vouched for one that is too short.
        if (!$written && $this->half === self::LISTENER) {
            throw new \RuntimeException('cannot write the L1 file: ' . (error_get_last()['message'] ?? 'no space'));
        }
    }
}
