<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Client;
use Corral\Exception\CorralException;
use Illuminate\Container\Container;

/**
 * Repeats after the commit what was invalidated inside a database transaction.
 *
 * Until the commit, other workers read the old row and may store it again.
 *
 * @internal
 */
final class Transactions
{
    /** @var array<int, array{client: Client, all: bool, keys: array<true>, tags: array<true>}> by client */
    private array $pending = [];

    public function open(): bool
    {
        $app = Container::getInstance();
        foreach ($app->resolved('db') ? $app['db']->getConnections() : [] as $connection) {
            if ($connection->transactionLevel() > 0) {
                return true;
            }
        }

        return false;
    }

    /**
     * Does nothing outside a transaction.
     *
     * @param list<string> $keys
     * @param list<string> $tags
     */
    public function repeatAfterCommit(Client $client, array $keys = [], array $tags = [], bool $all = false): void
    {
        if (!$this->open()) {
            return;
        }
        $first = $this->pending === [];
        $pending = &$this->pending[spl_object_id($client)];
        $pending ??= ['client' => $client, 'all' => false, 'keys' => [], 'tags' => []];
        $pending['all'] = $pending['all'] || $all;
        $pending['keys'] += array_fill_keys($keys, true);
        $pending['tags'] += array_fill_keys($tags, true);
        $app = Container::getInstance();
        if ($first && $app->bound('db.transactions')) {
            $app['db.transactions']->addCallback($this->sendEarly(...));
        }
    }

    /**
     * A value that is put after its key was forgotten has replaced the old row, and is meant to stay.
     *
     * @param list<string> $keys
     */
    public function written(Client $client, array $keys): void
    {
        foreach ($this->pending === [] ? [] : $keys as $key) {
            unset($this->pending[spl_object_id($client)]['keys'][$key]);
        }
    }

    /**
     * Whether an entry may be older than what this transaction has written.
     *
     * @param list<string> $tags
     */
    public function outdates(Client $client, string $key, array $tags): bool
    {
        $pending = $this->pending[spl_object_id($client)] ?? null;

        return $pending !== null && (
            $pending['all'] || isset($pending['keys'][$key]) || array_intersect_key(array_flip($tags), $pending['tags'])
        );
    }

    /** @throws CorralException */
    public function committed(): void
    {
        try {
            $this->send();
        } finally {
            $this->rolledBack();
        }
    }

    /** While another connection's transaction is open, the same invalidations wait for its commit too. */
    public function rolledBack(): void
    {
        if ($this->pending !== [] && !$this->open()) {
            $this->pending = [];
        }
    }

    /** Laravel dispatches afterCommit jobs before it announces the commit, and they should not find the old value. */
    private function sendEarly(): void
    {
        try {
            $this->send();
            $this->rolledBack();
        } catch (CorralException) {
            // Throwing here would cancel those jobs. committed() tries again, and throws.
            return;
        }
    }

    private function send(): void
    {
        $failure = null;
        foreach ($this->pending as ['client' => $client, 'all' => $all, 'keys' => $keys, 'tags' => $tags]) {
            try {
                // Keys and tags have settle times, which a flush lacks.
                $client->invalidate(array_keys($keys), array_keys($tags));
                if ($all) {
                    $client->invalidateAll();
                }
            } catch (CorralException $thrown) {
                $failure ??= $thrown;
            }
        }
        if ($failure !== null) {
            throw $failure;
        }
    }
}
