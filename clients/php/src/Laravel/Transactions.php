<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Exception\CorralException;
use Corral\Exception\UnavailableException;
use Corral\Options;
use Illuminate\Container\Container;
use Illuminate\Database\Connection;
use Illuminate\Database\Events\ConnectionEvent;
use Illuminate\Database\Events\TransactionBeginning;
use Illuminate\Database\Events\TransactionCommitted;

/**
 * Ties the cache to the ends of database transactions.
 *
 * Until a commit, other workers read the old row and may store it again, so invalidations are repeated after it.
 * And a transaction sees rows that nobody else may ever see, so what it loads is stored only then.
 * Its first statement may also fix a snapshot. A later load could read rows from before an invalidation that its
 * token knows nothing of, so it is never stored. The isolation level is not consulted: a server or role can set it.
 *
 * @internal
 */
final class Transactions
{
    /** @var array<string, Unfinished> */
    private array $unfinished = [];

    /** A statement has run in a transaction since the last time that none was open. */
    private bool $queried = false;

    /** @param string $scope is the same for stores that share their entries */
    public function unfinished(string $scope): Unfinished
    {
        return $this->unfinished[$scope] ??= new Unfinished();
    }

    public function open(): bool
    {
        return self::connections() !== [];
    }

    /** Packages also announce queries for things that are not Laravel's connections. */
    public function ranStatement(mixed $connection): void
    {
        $this->queried = $this->queried || ($connection instanceof Connection && $connection->transactionLevel() > 0);
    }

    /** Whether a load that begins now may read rows as they were some time ago. */
    public function mayHaveSnapshot(): bool
    {
        $silent = static fn (Connection $connection): bool => $connection->getEventDispatcher() === null;

        return $this->queried || array_filter(self::connections(), $silent) !== [];
    }

    /**
     * Adds an invalidation to each open transaction that has an outbox, and returns whether they all have one.
     *
     * @param \Closure(Connection): bool $hasOutbox
     * @param array{list<string>, list<string>, bool} $what the keys, the tags, and whether it is of everything
     */
    public function addToOutboxes(Unfinished $work, Options $options, \Closure $hasOutbox, array $what): bool
    {
        $open = self::connections();
        // MySQL commits behind Laravel's back at a statement such as TRUNCATE.
        $chosen = array_filter($open, static fn (object $one): bool
            => $hasOutbox($one) && !$one->pretending() && $one->getPdo()->inTransaction());
        foreach ($chosen as $connection) {
            // Laravel does not announce this statement, and on PostgreSQL it fixes the snapshot like any other.
            $this->queried = true;
            ($work->rows ??= new OutboxRows())->add($connection, $options, ...$what);
        }

        return count($chosen) === count($open);
    }

    /** Follows a connection's savepoints. A beginning also shows that its level had ended, even if unannounced. */
    public function changedLevel(ConnectionEvent $event): void
    {
        $level = $event->connection->transactionLevel();
        foreach ($this->unfinished as $work) {
            match (true) {
                $event instanceof TransactionCommitted => $work->rows?->committed($event->connection),
                $event instanceof TransactionBeginning => $work->rows?->endedAbove($event->connection, $level - 1),
                default => $work->rows?->endedAbove($event->connection, $level),
            };
        }
    }

    /** Laravel dispatches afterCommit jobs before it announces the commit, and they should not find an old value. */
    public function sendBeforeJobs(): void
    {
        $app = Container::getInstance();
        if ($app->bound('db.transactions')) {
            $app['db.transactions']->addCallback($this->sendEarly(...));
        }
    }

    /** @throws CorralException */
    public function committed(): void
    {
        try {
            $this->send();
        } finally {
            $this->close();
        }
    }

    /** Even a savepoint's rows may have gone into any value that was loaded. */
    public function rolledBack(): void
    {
        foreach ($this->unfinished as $work) {
            $work->unsent = [];
        }
        $this->close();
    }

    /**
     * Ends a request or job, in which a transaction may have ended unannounced, either way.
     *
     * @throws CorralException
     */
    public function finish(): void
    {
        $busy = array_filter($this->unfinished, static fn (Unfinished $work): bool => !$work->isEmpty());
        if ($busy !== []) {
            foreach ($this->open() ? [] : $busy as $work) {
                $work->unsent = [];
            }
            $this->committed();
        }
    }

    /** @return array<Connection> those that are in a transaction */
    private static function connections(): array
    {
        $app = Container::getInstance();

        return array_filter(
            $app->resolved('db') ? $app['db']->getConnections() : [],
            static fn (object $connection): bool => $connection->transactionLevel() > 0,
        );
    }

    /** While another connection's transaction is open, the same invalidations wait for its commit too. */
    private function close(): void
    {
        if ($this->open()) {
            return;
        }
        $this->queried = false;
        foreach ($this->unfinished as $work) {
            $work->dropInvalidations();
        }
    }

    private function sendEarly(): void
    {
        try {
            $this->send();
            $this->close();
        } catch (CorralException) {
            // Throwing here would cancel those jobs. committed() tries again, and throws.
            return;
        }
    }

    private function send(): void
    {
        $failure = null;
        foreach ($this->unfinished as $work) {
            try {
                $this->open() || $work->sendLoaded();
                $work->repeatInvalidations();
            } catch (CorralException $thrown) {
                if ($thrown instanceof UnavailableException && $work->owing !== null && $work->inOutbox) {
                    $work->owing->options->log('warning', 'an invalidation was left to the outbox', null, $thrown);
                } else {
                    $failure ??= $thrown;
                }
            }
        }
        if ($failure !== null) {
            throw $failure;
        }
    }
}
