<?php

declare(strict_types=1);

namespace Corral\Transport;

/**
 * The replies of a server stream. Its connection closes with it, and when the request or process dies.
 *
 * @template T of object
 */
final class Stream
{
    private const FATAL = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR;

    /** @var \WeakMap<self, Socket>|null */
    private static ?\WeakMap $open = null;

    private bool $ended = false;

    /**
     * @internal
     * @param \Closure(string): T $decode
     */
    public function __construct(private readonly Call $call, private readonly \Closure $decode)
    {
        if (self::$open === null) {
            self::$open = new \WeakMap();
            register_shutdown_function(self::closeAfterFatalError(...));
        }
        self::$open[$this] = $call->connection->socket;
    }

    public function __destruct()
    {
        $this->close();
    }

    /**
     * Waits for the next message. With a timeout of 0 it takes only what has arrived.
     *
     * @return T|null null if none came in time, or if the stream has ended
     * @throws StatusException once, if the stream fails or ends with a status other than OK
     */
    public function next(float $timeoutSeconds): ?object
    {
        if ($this->ended) {
            return null;
        }
        try {
            if (!$this->call->connection->socket->usable()) {
                throw new StatusException('the stream did not survive a fork or a fatal error', Status::CANCELLED);
            }
            $message = $this->call->receive(Socket::now() + ($timeoutSeconds > 0 ? $timeoutSeconds : 0.0));
            if ($message === null && $this->call->ended()) {
                $this->close();
            }

            return $message === null ? null : ($this->decode)($message);
        } catch (StatusException $failure) {
            $this->close();

            throw $failure;
        }
    }

    /** Whether next() has found the end or a failure, or close() was called. */
    public function ended(): bool
    {
        return $this->ended;
    }

    /** Cancels the call. In a forked child it leaves the parent's stream alone. */
    public function close(): void
    {
        $this->ended = true;
        $this->call->connection->socket->close();
    }

    /** A fatal error skips destructors, and PHP's own closing would leave a spawned child's copy open. */
    private static function closeAfterFatalError(): void
    {
        if ((error_get_last()['type'] ?? 0) & self::FATAL) {
            foreach (self::$open as $socket) {
                $socket->close();
            }
        }
    }
}
