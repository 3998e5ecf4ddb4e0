<?php

declare(strict_types=1);

namespace Corral\Transport;

/**
 * Encodes a call's headers as HPACK, with no dynamic table.
 *
 * @internal
 */
final class RequestHeaders
{
    /** With what block() adds, this fits in one frame. */
    private const MAX_BYTES = 15 << 10;

    /** Names that are malformed, that HTTP/2 forbids, or that gRPC sets. */
    private const BAD_NAME = '/^(grpc-.*|te|host|connection|upgrade|keep-alive|(content|transfer)-.*|)$|[^a-z\d_.-]/D';

    /**
     * Encodes the headers that are the same for every attempt.
     *
     * @param array<string, string> $metadata
     */
    public static function common(Settings $settings, string $method, #[\SensitiveParameter] array $metadata): string
    {
        $fields = ['corral-client' => $settings->clientName ?? self::processName()];
        if ($settings->token !== null) {
            $fields['authorization'] = 'Bearer ' . $settings->token->getValue();
        }
        foreach ($metadata as $name => $value) {
            $name = \strtolower((string) $name);
            $fields[$name] = self::value($name, $value);
        }
        // :method POST, :scheme, :path, content-type and te.
        $block = ($settings->tls === null ? "\x83\x86\x04" : "\x83\x87\x04") . self::literal($method)
            . "\x0f\x10\x10application/grpc\x00\x02te\x08trailers";
        foreach ($fields as $name => $value) {
            // "Never indexed" keeps a token out of the tables of proxies.
            $block .= "\x10" . self::literal((string) $name) . self::literal($value);
        }

        return \strlen($block) <= self::MAX_BYTES ? $block : throw self::invalid('metadata is longer than 15 KiB');
    }

    /** Adds :authority and, if there is a deadline, grpc-timeout to the common headers. */
    public static function block(
        Settings $settings,
        string $address,
        #[\SensitiveParameter] string $common,
        ?float $deadline,
    ): string {
        $authority = $settings->tls?->serverName ?? (\str_starts_with($address, 'unix:') ? 'localhost' : $address);
        $block = "\x01" . self::literal($authority) . $common;
        if ($deadline === null) {
            return $block;
        }
        $milliseconds = \max(1, (int) \ceil(($deadline - Socket::now()) * 1e3));

        return "$block\x00\x0cgrpc-timeout" . self::literal("{$milliseconds}m");
    }

    private static function processName(): string
    {
        return \substr(\rawurlencode((string) \gethostname()), 0, 53) . ':' . \getmypid();
    }

    private static function value(string $name, #[\SensitiveParameter] string $value): string
    {
        return match (true) {
            \preg_match(self::BAD_NAME, $name) === 1
                => throw self::invalid('metadata name "' . \rawurlencode($name) . '" is reserved or malformed'),
            \str_ends_with($name, '-bin') => \base64_encode($value),
            \trim($value, ' ..~') !== '' => throw self::invalid("metadata $name is not printable ASCII"),
            default => \trim($value),
        };
    }

    private static function literal(#[\SensitiveParameter] string $text): string
    {
        $length = \strlen($text);

        return ($length < 127 ? \chr($length) : "\x7f" . Wire::varint($length - 127)) . $text;
    }

    private static function invalid(string $cause): StatusException
    {
        return new StatusException($cause, Status::INVALID_ARGUMENT, false);
    }
}
