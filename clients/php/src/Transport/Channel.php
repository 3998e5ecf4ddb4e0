<?php

declare(strict_types=1);

namespace Corral\Transport;

/**
 * Carries gRPC calls to one of several servers. It connects on first use.
 *
 * Unary calls share one persistent connection for each process; a stream has one of its own.
 */
final class Channel
{
    private const MAX_ATTEMPTS = 3;

    /** Headers that HTTP/2 forbids or that the channel sets. */
    private const BAD_NAME = '/^(grpc-.*|te|host|connection|upgrade|keep-alive|(content|transfer)-.*|)$|[^a-z\d_.-]/D';

    /** The call that is using this process's persistent connections. */
    private static ?Call $current = null;
    private static bool $guarded = false;

    private ?Socket $socket = null;

    /** The address to try first. At the start it depends on the pid, which spreads workers over the servers. */
    private int $preferred;

    public function __construct(private readonly Settings $settings)
    {
        $this->preferred = \count($settings->addresses) > 1 ? \getmypid() : 0;
    }

    /**
     * Makes a unary call. It is sent again only if no server can have acted on it.
     *
     * @param string $method such as "/corral.v1.CacheService/Fill"
     * @param float $timeoutSeconds for the whole call, connecting included; at most a day
     * @param array<string, string> $metadata
     * @throws StatusException
     */
    public function call(
        string $method,
        string $request,
        float $timeoutSeconds,
        #[\SensitiveParameter] array $metadata = [],
    ): string {
        $deadline = self::deadline($timeoutSeconds);
        $headers = $this->headers($method, $metadata);
        // A signal handler or coroutine that calls in mid-call gets a connection of its own.
        $outer = self::$current;
        for ($attempt = 1;; $attempt++) {
            $call = new Call($outer === null ? $this->resume() ?? $this->dial(true, $deadline) : $this->dial(false, $deadline));
            try {
                if ($outer === null) {
                    self::guard($call);
                }
                $timeout = self::field('grpc-timeout', \max(1, (int) \ceil(($deadline - Socket::now()) * 1e3)) . 'm');
                $call->send($this->target($call) . $headers . $timeout, $request, $deadline);

                return $call->reply($deadline);
            } catch (StatusException $failure) {
                $this->giveUpUnlessHarmless($failure, $call, $attempt, $deadline);
            } finally {
                $call->finish();
                if ($outer === null) {
                    self::$current = null;
                }
            }
        }
    }

    /**
     * Starts a call whose reply is a stream. It returns once the request is sent.
     *
     * @template T of object
     * @param array<string, string> $metadata
     * @param \Closure(string): T $decode
     * @return Stream<T>
     * @throws StatusException
     */
    public function stream(
        string $method,
        string $request,
        float $connectTimeoutSeconds,
        #[\SensitiveParameter] array $metadata,
        \Closure $decode,
    ): Stream {
        $deadline = self::deadline($connectTimeoutSeconds);
        $headers = $this->headers($method, $metadata);
        $call = new Call($this->dial(false, $deadline));
        // Made first, so that its destructor closes the connection if sending fails.
        $stream = new Stream($call, $decode);
        $call->send($this->target($call) . $headers, $request, $deadline);

        return $stream;
    }

    private static function deadline(float $seconds): float
    {
        return $seconds > 0
            ? Socket::now() + \min($seconds, 86400)
            : throw new StatusException('no time is left for the call', Status::DEADLINE_EXCEEDED, false);
    }

    /** A request that dies in mid-call must cancel it, or the server could grant it a lease that nobody uses. */
    private static function guard(Call $call): void
    {
        self::$current = $call;
        if (!self::$guarded) {
            self::$guarded = true;
            \register_shutdown_function(static function (): void {
                self::$current?->connection->socket->close();
                self::$current = null;
            });
        }
    }

    private function giveUpUnlessHarmless(StatusException $failure, Call $call, int $attempt, float $deadline): void
    {
        $address = $call->connection->socket->address;
        if ($failure->getCode() === Status::CANCELLED && Socket::now() >= $deadline) {
            throw Failures::deadline($address);
        }
        if (!$call->ended()) {
            $this->preferred = \array_search($address, $this->settings->addresses, true) + 1;
        }
        if ($failure->maybeSent || $attempt === self::MAX_ATTEMPTS) {
            throw $failure;
        }
    }

    /** Prefers any open connection to a new one, so that only one request pays for a silent address. */
    private function resume(): ?Connection
    {
        if ($this->socket?->usable() && ($connection = Connection::resume($this->socket)) !== null) {
            return $connection;
        }
        foreach ($this->settings->addresses as $index => $address) {
            $this->socket = Socket::find($address, $this->settings->tls);
            if ($this->socket !== null && ($connection = Connection::resume($this->socket)) !== null) {
                $this->preferred = $index;

                return $connection;
            }
        }

        return null;
    }

    private function dial(bool $persistent, float $deadline): Connection
    {
        $all = $this->settings->addresses;
        $first = $this->preferred % \count($all);
        $connection = (new Dialer($this->settings, $persistent))
            ->connect([...\array_slice($all, $first), ...\array_slice($all, 0, $first)], $deadline);
        $this->preferred = \array_search($connection->socket->address, $all, true);
        if ($persistent) {
            $this->socket = $connection->socket;
        }

        return $connection;
    }

    /** The :authority header of a call. */
    private function target(Call $call): string
    {
        $address = $call->connection->socket->address;
        $authority = $this->settings->tls?->serverName ?? (\str_starts_with($address, 'unix:') ? 'localhost' : $address);

        return "\x01" . self::literal($authority);
    }

    /**
     * Encodes the other request headers as HPACK, with the static table only.
     *
     * @param array<string, string> $metadata
     */
    private function headers(string $method, #[\SensitiveParameter] array $metadata): string
    {
        $settings = $this->settings;
        $fields = ['corral-client' => $settings->clientName ?? self::processName()];
        if ($settings->token !== null) {
            $fields['authorization'] = 'Bearer ' . $settings->token->getValue();
        }
        foreach ($metadata as $name => $value) {
            $name = \strtolower((string) $name);
            $fields[$name] = self::metadataValue($name, $value);
        }
        // :method POST, :scheme, :path, content-type and te.
        $block = ($settings->tls === null ? "\x83\x86\x04" : "\x83\x87\x04") . self::literal($method)
            . "\x0f\x10\x10application/grpc\x00\x02te\x08trailers";
        foreach ($fields as $name => $value) {
            $block .= self::field((string) $name, $value);
        }

        return \strlen($block) <= 15 << 10 ? $block : throw self::invalid('metadata is longer than 15 KiB');
    }

    private static function processName(): string
    {
        return \substr(\rawurlencode((string) \gethostname()), 0, 53) . ':' . \getmypid();
    }

    private static function metadataValue(string $name, #[\SensitiveParameter] string $value): string
    {
        if (\preg_match(self::BAD_NAME, $name) === 1) {
            throw self::invalid('metadata name "' . \rawurlencode($name) . '" is reserved or malformed');
        }
        if (\str_ends_with($name, '-bin')) {
            return \base64_encode($value);
        }

        return \trim($value, ' ..~') === '' ? \trim($value) : throw self::invalid("metadata $name is not printable ASCII");
    }

    /** Marked "never indexed", which keeps a token out of the tables of proxies. */
    private static function field(string $name, #[\SensitiveParameter] string $value): string
    {
        return "\x10" . self::literal($name) . self::literal($value);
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
