<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

final class Ports
{
    /** A loopback "host:port" that nothing listens on. */
    public static function unused(): string
    {
        return stream_socket_get_name(stream_socket_server('tcp://127.0.0.1:0'), false);
    }

    /** @param string $url such as "tcp://127.0.0.1:80" or "unix:///path" */
    public static function accepts(string $url): bool
    {
        set_error_handler(static fn (): bool => true);
        try {
            return stream_socket_client($url, timeout: 1) !== false;
        } finally {
            restore_error_handler();
        }
    }
}
