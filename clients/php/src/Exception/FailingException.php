<?php

declare(strict_types=1);

namespace Corral\Exception;

/** Rebuilds of the key are backing off after failures. The message carries the last one. */
final class FailingException extends RetryLaterException
{
}
