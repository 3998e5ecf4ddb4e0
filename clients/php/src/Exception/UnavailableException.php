<?php

declare(strict_types=1);

namespace Corral\Exception;

/** Corral or its store is away or overloaded. A write that ends so may still have applied. */
final class UnavailableException extends \RuntimeException implements CorralException
{
}
