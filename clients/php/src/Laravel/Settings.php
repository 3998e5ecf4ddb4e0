<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Client;
use Corral\Codec;
use Corral\Exception\InvalidArgumentException;
use Corral\Internal\Text;
use Corral\Options;
use Corral\Policy;
use Corral\Transport\Tls;
use Illuminate\Container\Container;
use Illuminate\Contracts\Config\Repository as Config;
use Illuminate\Database\Connection;
use Psr\Log\LoggerInterface;

/**
 * Reads a store's entry in config/cache.php. Any value may be the text that env() gives.
 *
 * @internal
 */
final class Settings
{
    public const ADDRESS = '127.0.0.1:7420';

    /** The first three are Laravel's own. */
    private const STORE = [
        'driver', 'store', 'name', 'address', 'lock_store', 'namespace', 'prefix', 'token', 'tls', 'policies',
        'answers', 'throw', 'events', 'timeout', 'max_fallbacks', 'state_directory', 'client_name', 'l1_bytes',
        'valkey', 'prefix_tags', 'outbox',
    ];
    private const RELAYED = ['pgsql', 'mysql', 'mariadb'];
    private const TLS = ['ca_file' => 'text', 'cert_file' => 'text', 'key_file' => 'text', 'server_name' => 'text'];
    private const POLICY = [
        'stale' => 'number', 'stale_if_error' => 'number', 'jitter' => 'number', 'not_found_ttl' => 'number',
        'beta' => 'number', 'wait' => 'number', 'max_hold' => 'number', 'max_waiters' => 'integer', 'pool' => 'text',
        'pool_limit' => 'integer', 'require_fresh' => 'flag', 'l1' => 'flag', 'l1_lifetime' => 'number',
        'settle' => 'number', 'codec' => 'codec', 'compress' => 'flag', 'retry_later' => 'flag',
        'inherit_tags' => 'flag', 'end_with_parts' => 'flag',
    ];

    /**
     * @param array<array-key, mixed> $values
     * @param list<string> $known
     * @param string $path of these values within the store's entry
     */
    public function __construct(
        #[\SensitiveParameter] private readonly array $values,
        private readonly Config $config,
        array $known = self::STORE,
        private readonly string $path = '',
    ) {
        foreach (array_diff(array_keys($values), $known) as $name) {
            throw $this->invalid("$name", 'is unknown; the settings are ' . implode(', ', $known));
        }
    }

    public function connect(string $prefix): Client
    {
        return Client::connect($this->address(), new Options(
            namespace: $this->text('namespace') ?? 'default',
            token: $this->text('token'),
            tls: $this->tls(),
            policies: $this->policies($prefix),
            timeout: $this->number('timeout') ?? 1.0,
            maxFallbacks: $this->integer('max_fallbacks') ?? 16,
            traceparent: self::traceparent(...),
            stateDirectory: $this->text('state_directory'),
            clientName: $this->text('client_name'),
            l1Bytes: $this->integer('l1_bytes'),
            valkey: $this->text('valkey'),
            findLogger: self::logger(...),
        ));
    }

    public function prefix(): string
    {
        return Keys::closed((string) ($this->values['prefix'] ?? $this->config->get('cache.prefix')));
    }

    /** Stores with the same scope share their entries. */
    public function scope(): string
    {
        return implode(',', (array) $this->address()) . ' ' . $this->text('namespace');
    }

    /** @return (\Closure(Connection): bool)|null whether a connection has the outbox table; null if none has */
    public function outbox(): ?\Closure
    {
        $value = $this->values['outbox'] ?? false;
        // The server's CORRAL_OUTBOX is a URL with a password, and one file of variables may serve both.
        $value = is_string($value) && str_contains($value, '://') ? true : $value;
        $every = is_array($value) ? null : filter_var($value, FILTER_VALIDATE_BOOL, FILTER_NULL_ON_FAILURE);
        if ($every !== null) {
            return $every ? static fn (Connection $one): bool => in_array($one->getDriverName(), self::RELAYED) : null;
        }
        $names = array_map(trim(...), is_array($value) ? $value : explode(',', "$value"));
        foreach (array_diff($names, array_keys($this->config->get('database.connections', []))) as $name) {
            throw $this->invalid('outbox', 'must be true, false or database connections, not ' . Text::quote($name));
        }

        return static fn (Connection $one): bool => in_array($one->getName(), $names, true);
    }

    public function text(string $name): ?string
    {
        if (!isset($this->values[$name])) {
            return null;
        }
        $value = $this->values[$name];
        $text = is_string($value) || is_int($value) ? trim("$value") : throw $this->invalid($name, 'must be text');

        return $text === '' ? null : $text;
    }

    public function flag(string $name): ?bool
    {
        return $this->filtered($name, FILTER_VALIDATE_BOOL, 'true or false');
    }

    public function number(string $name): ?float
    {
        return $this->filtered($name, FILTER_VALIDATE_FLOAT, 'a number, with no unit or comma');
    }

    public function integer(string $name): ?int
    {
        return $this->filtered($name, FILTER_VALIDATE_INT, 'a whole number, with no unit or comma');
    }

    public function codec(string $name): ?Codec
    {
        return match (strtolower($this->text($name) ?? '')) {
            '' => null,
            'json' => Codec::json(),
            'serialize' => $this->serialize(),
            default => throw $this->invalid($name, 'must be serialize or json'),
        };
    }

    /** @return string|list<string> */
    private function address(): string|array
    {
        return is_array($this->values['address'] ?? null)
            ? $this->values['address']
            : $this->text('address') ?? self::ADDRESS;
    }

    private function serialize(): Codec
    {
        $allowed = $this->config->get('cache.serializable_classes') ?? true;

        // As on Laravel's stores, a class that is not allowed is stored, and comes back incomplete.
        return Codec::serialize($allowed, $allowed !== true);
    }

    private function tls(): ?Tls
    {
        $tls = $this->values['tls'] ?? null;
        if (is_array($tls)) {
            return new Tls(...$this->arguments($tls, self::TLS, 'tls'));
        }

        return $this->flag('tls') ? new Tls() : null;
    }

    /** @return array<array-key, Policy> */
    private function policies(string $storePrefix): array
    {
        $answers = $this->table('answers') === [] ? null : new Answers($this->table('answers'));
        $isAnswer = static fn (\Throwable $thrown): bool => ($answers ?? new Answers([]))->include($thrown);
        // An early refresh runs a callback after its call has returned, which remember() never does on other stores.
        $defaults = ['beta' => 0, 'codec' => $this->serialize(), 'isAnswer' => $isAnswer];
        $policies = [];
        foreach ($this->table('policies') as $prefix => $fields) {
            $path = "policies.$prefix";
            $arguments = is_array($fields)
                ? $this->arguments($fields, self::POLICY, $path)
                : throw $this->invalid($path, 'must be an array: policies are listed by key prefix');
            $prefix = rtrim("$prefix", '*');
            $stored = $prefix === '' ? '' : $storePrefix . $prefix;
            try {
                $policies[$stored] = isset($policies[$stored])
                    ? $policies[$stored]->with(new Policy(...$arguments))
                    : new Policy(...$arguments + ($stored === '' ? $defaults : []));
            } catch (InvalidArgumentException $failure) {
                throw $this->invalid($path, 'is out of range: ' . $failure->getMessage());
            }
        }
        $policies[''] ??= new Policy(...$defaults);

        return $policies;
    }

    /**
     * @param array<array-key, mixed> $values
     * @param array<string, string> $readers the method that reads each setting
     * @return array<string, mixed> by parameter name
     */
    private function arguments(array $values, array $readers, string $path): array
    {
        $section = new self($values, $this->config, array_keys($readers), "$path.");
        $arguments = [];
        foreach (array_keys($values) as $name) {
            $arguments[lcfirst(str_replace('_', '', ucwords($name, '_')))] = $section->{$readers[$name]}($name);
        }

        // A blank setting leaves the default.
        return array_diff_key($arguments, array_flip(array_keys($arguments, null, true)));
    }

    /** @return array<array-key, mixed> */
    private function table(string $name): array
    {
        $value = $this->values[$name] ?? [];

        return is_array($value) ? $value : throw $this->invalid($name, 'must be an array');
    }

    private function filtered(string $name, int $filter, string $expected): mixed
    {
        if (!isset($this->values[$name])) {
            return null;
        }
        $value = $this->values[$name];
        // As text, since the filter would take true for the number 1, and a blank for false.
        $value = is_bool($value) ? var_export($value, true) : (is_string($value) ? trim($value) : $value);

        return $value === ''
            ? null
            : filter_var($value, $filter, FILTER_NULL_ON_FAILURE) ?? throw $this->invalid($name, "must be $expected");
    }

    private function invalid(string $name, string $problem): InvalidArgumentException
    {
        return new InvalidArgumentException('the Corral setting ' . Text::quote($this->path . $name) . " $problem");
    }

    private static function logger(): ?LoggerInterface
    {
        $app = Container::getInstance();

        return $app->bound('log') ? $app['log'] : null;
    }

    /** Octane gives each request a container of its own, so none is kept. */
    private static function traceparent(): ?string
    {
        $app = Container::getInstance();

        return $app->resolved('request') ? $app['request']->headers->get('traceparent') : null;
    }
}
