<?php

declare(strict_types=1);

namespace Corral\Internal;

/**
 * Refreshes that wait for the response to be sent. None holds a lease, so dropping one costs nothing:
 * the next reader of the stale value queues it again.
 *
 * @internal
 */
final class Deferred
{
    private const MAX_QUEUED = 256;
    private const OVERDUE = 1_000_000_000;
    private const FATAL = E_ERROR | E_PARSE | E_CORE_ERROR | E_COMPILE_ERROR | E_USER_ERROR;

    /** @var array<string, array{work: \Closure, since: int, pid: int}> for the whole process, oldest first */
    private static array $queue = [];
    private static bool $registered = false;

    public function __construct(private readonly ?\Closure $custom)
    {
    }

    public function add(string $name, \Closure $work): void
    {
        if ($this->custom !== null) {
            ($this->custom)($work, $name);

            return;
        }
        $since = self::$queue[$name]['since'] ?? hrtime(true);
        if (PHP_SAPI !== 'fpm-fcgi' && hrtime(true) - $since > self::OVERDUE) {
            // A daemon that never runs the queue would otherwise serve the stale value to its end.
            unset(self::$queue[$name]);
            $work();

            return;
        }
        self::$queue[$name] = ['work' => $work, 'since' => $since, 'pid' => getmypid()];
        if (count(self::$queue) > self::MAX_QUEUED) {
            array_shift(self::$queue);
        }
        if (!self::$registered) {
            self::$registered = true;
            // Twice, so as to come after the application's shutdown functions, which may still write output.
            register_shutdown_function(register_shutdown_function(...), self::atShutdown(...));
        }
    }

    /** Runs the queue, and what its loaders add to it, each name once. Returns how many ran. */
    public static function run(): int
    {
        $done = [];
        while (($name = array_key_first(self::$queue)) !== null) {
            $job = array_shift(self::$queue);
            // A forked child leaves its parent's work to the parent.
            if ($job['pid'] === getmypid() && !isset($done[$name])) {
                $done[$name] = true;
                $job['work']();
            }
        }

        return count($done);
    }

    private static function atShutdown(): void
    {
        if (self::$queue !== [] && !((error_get_last()['type'] ?? 0) & self::FATAL)) {
            // An open session would keep the user's next request waiting for its lock.
            foreach (['session_write_close', 'fastcgi_finish_request', 'litespeed_finish_request'] as $finish) {
                if (function_exists($finish)) {
                    $finish();
                }
            }
            // Output from a loader must not end the script now that nobody reads it.
            ignore_user_abort(true);
            Loading::forget();
            self::run();
        }
        self::$registered = false;
    }
}
