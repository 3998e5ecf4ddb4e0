<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Internal\Outbox;
use Corral\Options;
use Illuminate\Database\Connection;

/**
 * The outbox rows that the open transactions have written for one namespace.
 *
 * They go through PDO itself, so that no query listener runs, and no table prefix applies.
 *
 * @internal
 */
final class OutboxRows
{
    /**
     * The rows of keys, which a put withdraws: by connection, level of the transaction, and key.
     *
     * @var \WeakMap<Connection, \ArrayObject<int, \ArrayObject<array-key, list<int>>>>
     */
    private readonly \WeakMap $ids;

    public function __construct()
    {
        $this->ids = new \WeakMap();
    }

    /**
     * @param list<string> $keys
     * @param list<string> $tags
     */
    public function add(Connection $connection, Options $options, array $keys, array $tags, bool $all): void
    {
        $outbox = new Outbox($connection->getPdo(), $options);
        $outbox->add([], $tags, $all);
        foreach ($keys as $key) {
            $id = $outbox->addKey($key);
            // Without its events, a rollback could take the row unseen.
            if ($connection->getEventDispatcher() !== null) {
                $this->keep($connection, $connection->transactionLevel(), $key, [$id]);
            }
        }
    }

    public function withdraw(Options $options, string $key): void
    {
        foreach ($this->ids as $connection => $levels) {
            $this->endedAbove($connection, $connection->transactionLevel());
            foreach ($levels as $rows) {
                $ids = $rows[$key] ?? [];
                unset($rows[$key]);
                array_map(static fn (int $id) => (new Outbox($connection->getPdo(), $options))->withdraw($id), $ids);
            }
        }
    }

    /** The rows of a savepoint that was released now belong to the level round it. */
    public function committed(Connection $connection): void
    {
        $level = $connection->transactionLevel();
        foreach ($level === 0 ? [] : $this->ids[$connection][$level + 1] ?? [] as $key => $ids) {
            $this->keep($connection, $level, "$key", $ids);
        }
        $this->endedAbove($connection, $level);
    }

    public function endedAbove(Connection $connection, int $level): void
    {
        $levels = $this->ids[$connection] ?? [];
        foreach (array_keys((array) $levels) as $ended) {
            if ($ended > $level) {
                unset($levels[$ended]);
            }
        }
    }

    /** @param list<int> $ids */
    private function keep(Connection $connection, int $level, string $key, array $ids): void
    {
        $levels = $this->ids[$connection] ??= new \ArrayObject();
        $rows = $levels[$level] ??= new \ArrayObject();
        $rows[$key] = [...$rows[$key] ?? [], ...$ids];
    }
}
