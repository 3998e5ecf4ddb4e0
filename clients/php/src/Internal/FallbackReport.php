<?php

declare(strict_types=1);

namespace Corral\Internal;

/**
 * The loads without Corral that no server has yet been told of. The web request that made them may be
 * over before a server answers again, so the host's processes keep them in a file, a byte for each.
 *
 * @internal
 */
final class FallbackReport
{
    private const MOST = 1 << 20;

    /** @param resource $file which this process has locked */
    private function __construct(private readonly Host $host, private readonly mixed $file, public readonly int $loads)
    {
    }

    /** Notes one run of a loader. */
    public static function count(Host $host): void
    {
        $file = $host->create('fallbacks', false) === null ? null : $host->open('fallbacks', 'a');
        if ($file !== null && fstat($file)['size'] < self::MOST) {
            @fwrite($file, '.');
        }
    }

    /** Returns null if there is nothing to tell, or another process is telling it. */
    public static function take(Host $host): ?self
    {
        $file = $host->open('fallbacks', 'r+');
        $stat = $file !== null && flock($file, LOCK_EX | LOCK_NB) ? fstat($file) : null;

        return $stat !== null && $stat['nlink'] > 0 ? new self($host, $file, $stat['size']) : null;
    }

    /** A server takes a report only from a call that succeeds. After a failure, dropping this object keeps the count. */
    public function delivered(): void
    {
        $since = fstat($this->file)['size'] - $this->loads;
        $since > 0 ? ftruncate($this->file, $since) : @unlink("{$this->host->prefix}.fallbacks");
    }
}
