<?php

declare(strict_types=1);

namespace Corral\Tests\Client;

use Psr\Log\AbstractLogger;

final class Log extends AbstractLogger
{
    public string $text = '';

    public function log($level, $message, array $context = []): void
    {
        $this->text .= "$level $message\n";
    }
}
