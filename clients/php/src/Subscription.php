<?php

declare(strict_types=1);

namespace Corral;

use Corral\Exception\CorralException;
use Corral\Exception\UnavailableException;
use Corral\Internal\Gateway;
use Corral\Rpc\SubscribeRequest;
use Corral\Transport\StatusException;
use Corral\Transport\Stream;

/** One stream of a namespace's events, on a connection of its own. It does not reconnect. */
final class Subscription
{
    private function __construct(private readonly Stream $stream)
    {
    }

    /**
     * @internal use Client::subscribe()
     * @param list<string> $keyPrefixes
     */
    public static function open(Gateway $gateway, array $keyPrefixes): self
    {
        $request = new SubscribeRequest(namespace: $gateway->options->namespace, keyPrefixes: $keyPrefixes);

        return new self($gateway->stream('subscribe', $request));
    }

    /**
     * Returns the next event, or null if none came within $timeout seconds.
     *
     * @throws CorralException when the stream has ended; subscribe again
     */
    public function next(float $timeout): ?Event
    {
        try {
            $news = $this->stream->next($timeout);
        } catch (StatusException $failure) {
            throw Gateway::exception($failure->getCode(), $failure->getMessage(), $failure);
        }
        if ($news === null) {
            return $this->stream->ended() ? throw new UnavailableException('the subscription has ended') : null;
        }

        return new Event($news->reset, $news->keys, $news->tags, $news->heartbeat, $news->streamAgeMs / 1e3);
    }

    public function close(): void
    {
        $this->stream->close();
    }
}
