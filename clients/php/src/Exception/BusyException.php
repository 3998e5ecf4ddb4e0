<?php

declare(strict_types=1);

namespace Corral\Exception;

/** The wait for another caller's rebuild, or for a slot, ran out. */
final class BusyException extends RetryLaterException
{
}
