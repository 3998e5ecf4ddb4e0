<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Client;
use Corral\Exception\InvalidArgumentException;
use Corral\Options;
use Corral\Transport\Tls;

/**
 * The command line of corral-listen.
 *
 * @internal
 */
final class ListenCommand
{
    private const FLAGS = [
        'addr' => 'the servers, exactly as the application names them (127.0.0.1:7420)',
        'namespace' => 'the namespace (default)',
        'token' => 'the bearer token; prefer the variable, which ps does not show',
        'state-directory' => 'the application\'s stateDirectory (/dev/shm)',
        'tls' => 'use TLS with the system\'s roots; any other --tls flag implies it',
        'tls-ca' => 'a file of roots to trust',
        'tls-client-cert' => 'the client certificate',
        'tls-client-key' => 'its key',
        'tls-server-name' => 'the name to expect in the server\'s certificate',
    ];

    /**
     * @param list<string> $arguments
     * @return int the exit status: 2 for bad usage, 1 for any other failure
     */
    public static function main(#[\SensitiveParameter] array $arguments): int
    {
        if (array_intersect($arguments, ['-h', '--help']) !== []) {
            echo self::usage();

            return 0;
        }
        $say = static fn (string $news) => fwrite(STDERR, "corral-listen: $news\n");
        try {
            $listener = self::client(self::parse($arguments))->listener();
            if (function_exists('pcntl_async_signals')) {
                pcntl_async_signals(true);
                pcntl_signal(SIGTERM, static fn () => $listener->stop());
                pcntl_signal(SIGINT, static fn () => $listener->stop());
            }
            $listener->run($say);
        } catch (\Exception $failure) {
            $say($failure->getMessage());

            return $failure instanceof InvalidArgumentException ? 2 : 1;
        }

        return 0;
    }

    /**
     * @param list<string> $arguments
     * @return array<string, ?string>
     */
    private static function parse(#[\SensitiveParameter] array $arguments): array
    {
        $given = [];
        while (($argument = array_shift($arguments)) !== null) {
            [$flag, $value] = explode('=', $argument, 2) + [1 => null];
            $name = substr($flag, 2);
            if (!str_starts_with($flag, '--') || !isset(self::FLAGS[$name])) {
                $shown = str_starts_with($flag, '-') ? 'flag ' . Text::quote($flag) : 'argument';

                throw new InvalidArgumentException("unexpected $shown; see --help");
            }
            $given[$name] = $value ?? ($name === 'tls' ? 'true' : array_shift($arguments))
                ?? throw new InvalidArgumentException("$flag needs a value");
        }
        $settings = [];
        foreach (array_keys(self::FLAGS) as $name) {
            $value = trim($given[$name] ?? (string) getenv(self::variable($name)));
            $settings[$name] = $value === '' ? null : $value;
        }

        return $settings;
    }

    /** @param array<string, ?string> $settings */
    private static function client(#[\SensitiveParameter] array $settings): Client
    {
        $tls = array_filter([
            'caFile' => $settings['tls-ca'],
            'certFile' => $settings['tls-client-cert'],
            'keyFile' => $settings['tls-client-key'],
            'serverName' => $settings['tls-server-name'],
        ]);
        $secure = filter_var($settings['tls'], FILTER_VALIDATE_BOOL, FILTER_NULL_ON_FAILURE)
            ?? throw new InvalidArgumentException('--tls must be true or false');

        return Client::connect($settings['addr'] ?? '127.0.0.1:7420', new Options(
            namespace: $settings['namespace'] ?? '',
            token: $settings['token'],
            tls: $secure || $tls ? new Tls(...$tls) : null,
            stateDirectory: $settings['state-directory'],
        ));
    }

    private static function variable(string $flag): string
    {
        return 'CORRAL_' . strtoupper(strtr($flag, '-', '_'));
    }

    private static function usage(): string
    {
        $text = "Usage: corral-listen [flags]\n\n"
            . "Keeps L1 on for this host. Run it as the user that PHP-FPM's workers run as.\n\n";
        foreach (self::FLAGS as $name => $help) {
            $text .= sprintf("  --%-16s %-23s %s\n", $name, self::variable($name), $help);
        }

        return $text;
    }
}
