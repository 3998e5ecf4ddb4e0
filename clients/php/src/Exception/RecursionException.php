<?php

declare(strict_types=1);

namespace Corral\Exception;

/** A key's loader asked for that key. */
final class RecursionException extends \LogicException implements CorralException
{
}
