<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Codec;
use Corral\Exception\CodecException;
use Corral\Policy;
use Corral\Result;
use Corral\Rpc\Entry;
use Corral\Source;

/**
 * Copies of entries in APCu, checked on each hit against the Journal's file.
 *
 * The file is the time until which copies are trusted, then cells. A cell holds when the listener, and when a
 * worker of this host, last learnt of a write: to anything (ANY), to everything (ALL), or to a key or tag that
 * hashes to it. A copy is good if its request was sent after the times in all its cells, so a reply that an event
 * overtook is never used. Times are nanoseconds of the host's monotonic clock.
 *
 * @internal
 */
final class L1
{
    public const ANY = 8;
    public const ALL = 24;
    public const HEADER = 40;
    public const CELL = 16;
    public const CELLS = 32768;
    public const TRUST = 2_000_000_000;

    /** APCu empties itself when it is full, so large values stay out. */
    private const MAX_BYTES = 1 << 20;

    public readonly string $file;

    private readonly string $prefix;
    private readonly bool $enabled;

    /** @var resource|null */
    private mixed $journal = null;
    private int $pid = 0;

    public function __construct(private readonly Host $host, string $namespace)
    {
        $this->file = "$namespace.l1";
        $this->prefix = "$host->prefix.$this->file:";
        $this->enabled = \function_exists('apcu_enabled') && \apcu_enabled();
    }

    /** Where in the file the cell of a key or tag is, by the name that it has on the wire. */
    public static function cell(string $name, bool $isTag): int
    {
        return self::HEADER + self::CELL * ((\crc32($name) & (self::CELLS - 2)) | (int) $isTag);
    }

    /** Returns whether there is a good copy. It sets $value and $copy if so. */
    public function find(string $key, Policy $policy, mixed &$value, mixed &$copy = null): bool
    {
        $copy = $this->enabled && !$policy->requireFresh ? \apcu_fetch($this->prefix . $key) : false;
        if ($copy === false) {
            return false;
        }
        // An array would cost APCu an unserialize() on every hit.
        [1 => $sentAt, 2 => $goodUntil, 3 => $length] = \unpack('q3', $copy);
        $until = \min($goodUntil, $sentAt + ($policy->l1Lifetime ?? 10) * 1e9);
        if (\hrtime(true) >= $until || !$this->unchangedSince($sentAt, $copy, $length)) {
            return false;
        }
        try {
            $value = $length < 0 ? null : ($policy->codec ?? Codec::serialize())->decode(\substr($copy, 24, $length));
        } catch (CodecException) {
            return false;
        }

        return true;
    }

    /** @return Result<mixed>|null */
    public function result(string $key, Policy $policy): ?Result
    {
        if (!$policy->l1 || !$this->find($key, $policy, $value, $copy)) {
            return null;
        }
        [1 => $sentAt, 3 => $length] = \unpack('q3', $copy);

        return Reader::result(self::details($copy, $length)[1], $value, Source::L1, (\hrtime(true) - $sentAt) / 1e9);
    }

    /**
     * @param string $bytes what the codec wrote
     * @param int $sentAt a time before the request that returned $entry was sent
     */
    public function keep(string $key, Policy $policy, Entry $entry, string $bytes, int $sentAt): void
    {
        // A copy stops short of the time when an early refresh becomes likely, or none would ever start.
        $lead = \min($entry->freshForMs / 2, 3 * $entry->rebuildMs * ($policy->beta ?? 1));
        $seconds = \min(($entry->freshForMs - $lead) / 1e3, $policy->l1Lifetime ?? 10);
        if (!$this->enabled || $entry->counter || $seconds <= 0 || \strlen($bytes) > self::MAX_BYTES) {
            return;
        }
        $cells = [self::cell(Text::name($key), false)];
        foreach ($entry->tags as $tag) {
            $cells[] = self::cell($tag, true);
        }
        $details = clone $entry;
        $details->value = '';
        $length = $entry->notFound ? -1 : \strlen($bytes);
        $copy = \pack(
            'q3',
            $sentAt,
            $sentAt + (int) ($seconds * 1e9),
            $length,
        ) . $bytes . \serialize([$cells, $details]);
        if ($this->unchangedSince($sentAt, $copy, $length)) {
            \apcu_store($this->prefix . $key, $copy, (int) \ceil($seconds));
        }
    }

    public function trusted(): bool
    {
        return $this->enabled && $this->header() !== null;
    }

    /** Lets go of the file, which may have been replaced. */
    public function reopen(): void
    {
        $this->journal = null;
    }

    private function unchangedSince(int $sentAt, string $copy, int $length): bool
    {
        $header = $this->header();
        if ($header === null || \max($header[4], $header[5]) >= $sentAt) {
            return false;
        }
        if (\max($header[2], $header[3]) < $sentAt) {
            return true;
        }
        foreach (self::details($copy, $length)[0] as $cell) {
            \fseek($this->journal, $cell);
            $times = (string) \fread($this->journal, self::CELL);
            if (\strlen($times) !== self::CELL || \max(\unpack('q2', $times)) >= $sentAt) {
                return false;
            }
        }

        return true;
    }

    /** @return array<int, int>|null null unless copies are trusted now */
    private function header(): ?array
    {
        // A forked child would share its parent's position in the file.
        $pid = \getmypid();
        if ($this->journal !== null && $pid === $this->pid) {
            \rewind($this->journal);
        } else {
            $this->journal = $this->host->open($this->file, 'r');
            $this->pid = $pid;
        }
        $bytes = $this->journal === null ? '' : (string) \fread($this->journal, self::HEADER);
        $header = \strlen($bytes) === self::HEADER ? \unpack('q5', $bytes) : [1 => 0];
        $left = $header[1] - \hrtime(true);
        // More than TRUST is left only in a file from before a reboot.
        if ($left > 0 && $left <= self::TRUST) {
            return $header;
        }
        $this->reopen();

        return null;
    }

    /** @return array{list<int>, Entry} */
    private static function details(string $copy, int $length): array
    {
        return \unserialize(\substr($copy, 24 + \max(0, $length)), ['allowed_classes' => [Entry::class]]);
    }
}
