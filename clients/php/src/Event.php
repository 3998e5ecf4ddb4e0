<?php

declare(strict_types=1);

namespace Corral;

/** A batch of news from a Subscription. Apply reset, keys and tags before heartbeat. */
final class Event
{
    /**
     * @param bool $reset drop every copy: the stream is new, events were lost, or the namespace was invalidated
     * @param list<string> $keys invalidated or overwritten
     * @param list<string> $tags invalidated
     * @param bool $heartbeat every write acknowledged before the stream was $streamAge seconds old has been delivered
     */
    public function __construct(
        public readonly bool $reset,
        public readonly array $keys,
        public readonly array $tags,
        public readonly bool $heartbeat,
        public readonly float $streamAge,
    ) {
    }
}
