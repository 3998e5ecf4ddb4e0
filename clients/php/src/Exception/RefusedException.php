<?php

declare(strict_types=1);

namespace Corral\Exception;

/** The server answered and said no: a bad token, or a counter that is not a number. The code is gRPC's. */
final class RefusedException extends \RuntimeException implements CorralException
{
}
