<?php

declare(strict_types=1);

namespace Corral\Transport;

/** Turns TLS on. The server's certificate is always verified. */
final class Tls
{
    /**
     * @param string|null $caFile PEM file of the authorities to trust; the system's when null
     * @param string|null $certFile PEM file of the client's certificate, for mutual TLS
     * @param string|null $keyFile PEM file of its key, if certFile does not hold it
     * @param string|null $serverName the name to verify; the address's host when null
     */
    public function __construct(
        public readonly ?string $caFile = null,
        public readonly ?string $certFile = null,
        public readonly ?string $keyFile = null,
        public readonly ?string $serverName = null,
    ) {
        if ($keyFile !== null && $certFile === null) {
            throw new StatusException('TLS keyFile needs a certFile', Status::INVALID_ARGUMENT, false);
        }
    }
}
