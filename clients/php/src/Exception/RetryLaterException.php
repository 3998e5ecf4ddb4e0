<?php

declare(strict_types=1);

namespace Corral\Exception;

/** There is nothing to serve and this caller may not load it. Answer 503 with Retry-After. */
abstract class RetryLaterException extends \RuntimeException implements CorralException
{
    /** @param float $retryAfter seconds until asking again is worthwhile */
    public function __construct(string $message, public readonly string $key, public readonly float $retryAfter)
    {
        parent::__construct($message);
    }
}
