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
 * The file is the time until which copies are trusted, the listener's random epoch, then cells. A cell holds when
 * the listener, and when a worker of this host, last learnt of a write: to anything (ANY), to everything (ALL), or
 * to a key or tag that hashes to it. A copy is good if its request was sent after the times in all its cells, so a
 * reply that an event overtook is never used. Times are nanoseconds of the host's monotonic clock.
 *
 * A copy is one string, since APCu would unserialize an array on every hit: six numbers (sent at, good until,
 * epoch, the value's length, its form, the number of cells), the value, its cells, and the rest of the entry.
 *
 * @internal
 */
final class L1
{
    public const EPOCH = 8;
    public const ANY = 16;
    public const ALL = 32;
    public const HEADER = 48;
    public const CELL = 16;
    public const CELLS = 32768;
    public const TRUST = 2_000_000_000;

    /** APCu empties itself when it is full, so large values stay out. */
    private const MAX_BYTES = 1 << 20;
    private const VALUE_OFFSET = 48;

    /** The forms. PLAIN is the default codec's output with no object in it, which needs none of the codec's checks. */
    private const ENCODED = 0;
    private const PLAIN = 1;
    private const NOT_FOUND = 2;

    public readonly string $file;

    private readonly string $path;
    private readonly bool $enabled;

    /** @var resource|false */
    private mixed $journal = false;
    private int $pid = 0;

    public function __construct(private readonly Host $host, string $namespace)
    {
        $this->file = "$namespace.l1";
        $this->path = "$host->prefix.$this->file";
        $this->enabled = \function_exists('apcu_fetch');
    }

    /** Where in the file the cell of a key or tag is, by the name that it has on the wire. */
    public static function cell(string $name, bool $isTag): int
    {
        return self::HEADER + self::CELL * ((\crc32($name) & (self::CELLS - 2)) | (int) $isTag);
    }

    /** Returns whether there is a good copy. It sets $value and $copy if so. */
    public function find(string $key, Policy $policy, mixed &$value, mixed &$copy = null): bool
    {
        $copy = $this->enabled && !$policy->requireFresh ? \apcu_fetch("$this->path:$key") : false;
        if ($copy === false) {
            return false;
        }
        [1 => $sentAt, 2 => $goodUntil, 3 => $epoch, 4 => $length, 5 => $form] = \unpack('q5', $copy);
        $now = \hrtime(true);
        $ended = $now >= $goodUntil || $now - $sentAt >= ($policy->l1Lifetime ?? 10) * 1e9;
        if ($ended || !$this->unchangedSince($sentAt, $epoch, $copy)) {
            return false;
        }
        $bytes = \substr($copy, self::VALUE_OFFSET, $length);
        try {
            $value = match (true) {
                $form === self::PLAIN && $policy->codec === null => \unserialize($bytes),
                $form === self::NOT_FOUND => null,
                default => ($policy->codec ?? Codec::serialize())->decode($bytes),
            };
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
        [1 => $sentAt, 4 => $length, 6 => $cells] = \unpack('q6', $copy);
        $entry = Entry::decode(\substr($copy, self::VALUE_OFFSET + $length + 4 * $cells));

        return Reader::result($entry, $value, Source::L1, (\hrtime(true) - $sentAt) / 1e9);
    }

    /**
     * @param string $bytes what the codec wrote, and has just decoded
     * @param int $sentAt a time before the request that returned $entry was sent
     */
    public function keep(string $key, Policy $policy, Entry $entry, string $bytes, int $sentAt): void
    {
        // A copy stops short of the time when an early refresh becomes likely, or none would ever start.
        $lead = \min($entry->freshForMs / 2, 3 * $entry->rebuildMs * ($policy->beta ?? 1));
        $seconds = \min(($entry->freshForMs - $lead) / 1e3, $policy->l1Lifetime ?? 10);
        $epoch = $entry->counter || $seconds <= 0 || \strlen($bytes) > self::MAX_BYTES ? null : $this->trustedEpoch();
        if ($epoch === null) {
            return;
        }
        $cells = [self::cell(Text::name($key), false)];
        foreach ($entry->tags as $tag) {
            $cells[] = self::cell($tag, true);
        }
        $details = clone $entry;
        $details->value = '';
        $form = match (true) {
            $entry->notFound => self::NOT_FOUND,
            $policy->codec === null && \preg_match('/^[-\d]|[OCE]:/', $bytes) === 0 => self::PLAIN,
            default => self::ENCODED,
        };
        $copy = \pack('q6', $sentAt, $sentAt + (int) ($seconds * 1e9), $epoch, \strlen($bytes), $form, \count($cells))
            . $bytes . \pack('N*', ...$cells) . $details->encode();
        if ($this->unchangedSince($sentAt, $epoch, $copy)) {
            \apcu_store("$this->path:$key", $copy, (int) \ceil($seconds));
        }
    }

    /** Null unless L1 is on. Only this checks whose the file is: a hit relies on nobody else knowing the epoch. */
    public function trustedEpoch(): ?int
    {
        $this->reopen();
        $usable = $this->enabled && \apcu_enabled() && @\file_exists($this->path) && $this->host->isPrivate();

        return $usable ? $this->header()[2] ?? null : null;
    }

    /** Lets go of the file, which may have been replaced. */
    public function reopen(): void
    {
        $this->journal = false;
    }

    private function unchangedSince(int $sentAt, int $epoch, string $copy): bool
    {
        $header = $this->header();
        if ($header === null || $header[2] !== $epoch || $header[5] >= $sentAt || $header[6] >= $sentAt) {
            return false;
        }
        if ($header[3] < $sentAt && $header[4] < $sentAt) {
            return true;
        }
        [4 => $length, 6 => $cells] = \unpack('q6', $copy);
        foreach (\unpack("N$cells", $copy, self::VALUE_OFFSET + $length) as $cell) {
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
        if ($this->journal !== false && $pid === $this->pid) {
            \rewind($this->journal);
        } elseif (($this->journal = @\fopen($this->path, 'ren')) !== false) {
            \stream_set_read_buffer($this->journal, 0);
            $this->pid = $pid;
        } else {
            return null;
        }
        $bytes = (string) @\fread($this->journal, self::HEADER);
        $header = \strlen($bytes) === self::HEADER ? \unpack('q6', $bytes) : [1 => 0];
        $left = $header[1] - \hrtime(true);
        // More than TRUST is left only in a file from before a reboot.
        if ($left > 0 && $left <= self::TRUST) {
            return $header;
        }
        $this->reopen();

        return null;
    }
}
