<?php

declare(strict_types=1);

namespace Corral;

use Corral\Exception\CorralException;
use Corral\Exception\UnavailableException;

/** An invalidation that Client::invalidateInTransaction() has added to a transaction. */
final class Pending
{
    /**
     * @internal
     * @param list<string|int> $keys
     * @param list<string|int> $tags
     */
    public function __construct(
        private readonly Client $client,
        private readonly array $keys,
        private readonly array $tags,
        private readonly bool $soft,
        private readonly ?float $settle,
        private readonly bool $all,
    ) {
    }

    /**
     * Invalidates at once. Call it after the commit; after a rollback it only costs a needless rebuild.
     *
     * @return bool false if Corral is away: that is logged, and old values may be served until the outbox is relayed
     * @throws CorralException any other failure, such as a refused token
     */
    public function send(): bool
    {
        try {
            $this->client->invalidate($this->keys, $this->tags, $this->soft, $this->settle);
            $this->all && $this->client->invalidateAll($this->soft);
        } catch (UnavailableException $outage) {
            $this->client->options->log('warning', 'an invalidation was left to the outbox', null, $outage);

            return false;
        }

        return true;
    }
}
