<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\InvalidArgumentException;
use Corral\Options;

/**
 * Writes the outbox table, in the application's transaction.
 *
 * The statements are plain ASCII with no placeholders, so they mean the same whatever the connection's character set
 * and mode. A failure throws PDO's own exception, by which frameworks know a deadlock.
 *
 * @internal
 */
final class Outbox
{
    /** Keeps a statement near 1 MiB at most, which every database accepts by default. */
    private const ROWS_PER_STATEMENT = 500;

    /** What could end a string, escape in one, pass for a placeholder or be transcoded. */
    private const NEEDS_HEX = '/[^ -~]|[\'\\\\?]/';

    /** By PDO's driver: how a statement starts, the format of a name that a string can hold, and that of any other. */
    private const DIALECTS = [
        'pgsql' => [
            'INSERT INTO corral_outbox (namespace, kind, soft, settle_ms, name, name_bytes) VALUES ',
            "'%s', NULL",
            "NULL, decode('%s', 'hex')",
        ],
        'mysql' => ['INSERT INTO `corral_outbox` (namespace, kind, soft, settle_ms, name) VALUES ', "'%s'", "X'%s'"],
    ];

    private readonly string $driver;

    public function __construct(private readonly \PDO $pdo, private readonly Options $options)
    {
        $this->driver = $pdo->getAttribute(\PDO::ATTR_DRIVER_NAME);
    }

    /**
     * @param list<string|int> $keys
     * @param list<string|int> $tags
     */
    public function add(array $keys, array $tags, bool $all, bool $soft = false, ?float $settle = null): void
    {
        if (!$this->pdo->inTransaction()) {
            throw new InvalidArgumentException('the connection is in no transaction: begin one, or call invalidate()');
        }
        foreach (self::inserts($this->driver, $this->options, $keys, $tags, $all, $soft, $settle) as $statement) {
            $this->throwing(fn () => $this->pdo->exec($statement));
        }
    }

    /** Returns the row's id, for withdraw(). */
    public function addKey(string $key): int
    {
        [$statement] = self::inserts($this->driver, $this->options, [$key], [], false, false, null);

        return (int) $this->throwing(function () use ($statement): mixed {
            // On PostgreSQL, lastInsertId() is a second round trip, and needs a right to the sequence.
            if ($this->driver === 'pgsql') {
                return $this->pdo->query("$statement RETURNING id")->fetchColumn();
            }
            $this->pdo->exec($statement);

            return $this->pdo->lastInsertId();
        });
    }

    /** The row must be this transaction's, and still there: MySQL locks the gap of a missing one against all inserts. */
    public function withdraw(int $id): void
    {
        $this->throwing(fn () => $this->pdo->exec("DELETE FROM corral_outbox WHERE id = $id"));
    }

    /**
     * @param list<string|int> $keys
     * @param list<string|int> $tags
     * @return list<string>
     */
    public static function inserts(
        string $driver,
        Options $options,
        array $keys,
        array $tags,
        bool $all,
        bool $soft,
        ?float $settle,
    ): array {
        if ($all && $settle > 0) {
            throw new InvalidArgumentException('settle cannot go with all');
        }
        [$insert, $text, $bytes] = self::DIALECTS[$driver]
            ?? throw new InvalidArgumentException("the outbox needs PostgreSQL, MySQL or MariaDB, not $driver");
        $row = static fn (string $kind, string $name, int $settleMs): string
            => "('$options->namespace', '$kind', " . var_export($soft, true) . ", $settleMs, "
            . (preg_match(self::NEEDS_HEX, $name) === 1 ? sprintf($bytes, bin2hex($name)) : sprintf($text, $name))
            . ')';
        $rows = [];
        foreach (Writer::bySettle($options, $keys, $tags, $settle) as $settleMs => $names) {
            foreach ($names as $name) {
                $rows[] = $row(key($name), current($name), $settleMs);
            }
        }

        return array_map(
            static fn (array $part): string => $insert . implode(', ', $part),
            array_chunk($all ? [...$rows, $row('all', '', 0)] : $rows, self::ROWS_PER_STATEMENT),
        );
    }

    /** In PDO's other error modes, a row could be lost unnoticed. */
    private function throwing(\Closure $query): mixed
    {
        $mode = $this->pdo->getAttribute(\PDO::ATTR_ERRMODE);
        $this->pdo->setAttribute(\PDO::ATTR_ERRMODE, \PDO::ERRMODE_EXCEPTION);
        try {
            return $query();
        } finally {
            $this->pdo->setAttribute(\PDO::ATTR_ERRMODE, $mode);
        }
    }
}
