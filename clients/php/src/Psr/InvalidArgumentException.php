<?php

declare(strict_types=1);

namespace Corral\Psr;

use Corral\Exception\InvalidArgumentException as CorralInvalidArgument;
use Psr\SimpleCache\InvalidArgumentException as PsrInvalidArgument;

/** A key or lifetime that PSR-16 does not allow. */
final class InvalidArgumentException extends CorralInvalidArgument implements PsrInvalidArgument
{
}
