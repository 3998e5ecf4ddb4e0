<?php

declare(strict_types=1);

namespace Corral\Exception;

/** An argument is malformed or past a limit. */
class InvalidArgumentException extends \InvalidArgumentException implements CorralException
{
}
