<?php

declare(strict_types=1);

namespace Corral\Exception;

/** Everything that Corral itself throws. A loader's exception reaches its caller unchanged. */
interface CorralException extends \Throwable
{
}
