<?php

declare(strict_types=1);

namespace Corral\Exception;

/** A value cannot be encoded, or stored bytes cannot be decoded. */
final class CodecException extends \RuntimeException implements CorralException
{
}
