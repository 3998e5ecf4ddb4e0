<?php

declare(strict_types=1);

namespace Corral\Laravel;

/**
 * Turns Laravel's keys and tags into Corral's.
 *
 * @internal
 */
final class Keys
{
    /** Laravel takes an empty key or tag, and Corral does not. */
    private const EMPTY = '(empty)';

    /** @var list<string> */
    public readonly array $tags;

    /** In Laravel the ordered tags are a part of the key. They go last here, so that policies match its start. */
    private readonly string $suffix;

    /** @param array<mixed>|null $tags null outside Cache::tags() */
    public function __construct(public readonly string $prefix, ?array $tags = null)
    {
        $this->tags = array_map(self::tag(...), array_values($tags ?? []));
        $this->suffix = $tags === null ? '' : '#' . sha1(serialize($this->tags));
    }

    /** Enums stand for their values, as they do from Laravel 12 on. */
    public static function text(mixed $name): string
    {
        return (string) ($name instanceof \UnitEnum ? $name->value ?? $name->name : $name);
    }

    public static function tag(mixed $name): string
    {
        return self::filled(self::text($name));
    }

    public function stored(mixed $key): string
    {
        return self::filled($this->prefix . self::text($key) . $this->suffix);
    }

    /** Whether the framework keeps its own state under the key: maintenance mode, a restart, a scheduler mutex. */
    public function isSignal(mixed $key): bool
    {
        $key = self::text($key);

        return $this->suffix === '' && preg_match('~^(illuminate:(?!cache:)|framework[/\\\\]schedule-)~', $key) === 1;
    }

    private static function filled(string $name): string
    {
        return $name === '' ? self::EMPTY : $name;
    }
}
