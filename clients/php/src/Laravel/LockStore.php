<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Exception\InvalidArgumentException;
use Corral\Internal\Text;
use Illuminate\Contracts\Cache\Factory;
use Illuminate\Contracts\Cache\LockProvider;
use Illuminate\Contracts\Cache\Repository;

/**
 * The store for what must outlive both its process and an outage of Corral: locks and the framework's signals.
 *
 * @internal
 */
final class LockStore
{
    public function __construct(private readonly Factory $stores, private readonly ?string $name)
    {
    }

    public function locks(): LockProvider
    {
        return $this->cache()?->getStore() ?? throw new InvalidArgumentException(
            'locks need the Corral setting "lock_store": the name of a cache store that has them, such as "redis"',
        );
    }

    public function cache(): ?Repository
    {
        if ($this->name === null) {
            return null;
        }
        $cache = $this->stores->store($this->name);
        $store = $cache->getStore();

        return $store instanceof LockProvider && !$store instanceof CorralStore
            ? $cache
            : throw new InvalidArgumentException(
                'the Corral setting "lock_store" names ' . Text::quote($this->name) . ', which has no locks of its own',
            );
    }
}
