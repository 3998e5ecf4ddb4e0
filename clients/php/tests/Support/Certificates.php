<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

/** A new authority, and a server and a client certificate from it, as PEM files. */
final class Certificates
{
    public readonly string $ca;

    /** For localhost, corral.test and 127.0.0.1. */
    public readonly string $serverCert;
    public readonly string $serverKey;
    public readonly string $clientCert;
    public readonly string $clientKey;
    private readonly Scratch $files;

    public function __construct()
    {
        $this->files = new Scratch();
        [$this->ca, $caKey] = $this->issue('authority', []);
        $leaf = ['-CA', $this->ca, '-CAkey', $caKey, '-addext', 'basicConstraints=CA:FALSE'];
        $names = ['-addext', 'subjectAltName=DNS:localhost,DNS:corral.test,IP:127.0.0.1'];
        [$this->serverCert, $this->serverKey] = $this->issue('server', [...$leaf, ...$names]);
        [$this->clientCert, $this->clientKey] = $this->issue('client', $leaf);
    }

    /**
     * @param list<string> $options
     * @return array{string, string} the files of the certificate and its key
     */
    private function issue(string $name, array $options): array
    {
        $files = ["{$this->files->path}/$name.pem", "{$this->files->path}/$name.key"];
        (new Process([
            'openssl', 'req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-days', '2',
            '-subj', "/CN=$name", '-out', $files[0], '-keyout', $files[1], ...$options,
        ]))->output();

        return $files;
    }
}
