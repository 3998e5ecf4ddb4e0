<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Client;
use Corral\Exception\BusyException;
use Corral\Exception\CodecException;
use Corral\Exception\RefusedException;
use Corral\Internal\Text;
use Corral\Policy;
use Corral\Result;
use Corral\Source;
use Corral\Transport\Status;

/**
 * Redis's writes, made with Corral's, on keys as Corral knows them. Each throws while Corral is away.
 *
 * @internal
 */
final class Entries
{
    private const SWAP_ATTEMPTS = 1000;

    /** @param list<string> $tags of all that it writes */
    public function __construct(
        private readonly Client $client,
        private readonly Unfinished $unfinished,
        private readonly array $tags,
    ) {
    }

    /**
     * An entry that is kept only for errors is not there.
     *
     * @param Result<mixed>|null $entry
     */
    public static function servable(?Result $entry): bool
    {
        return $entry !== null && ($entry->source !== Source::Stale || $entry->staleFor > 0);
    }

    /** What serialize() refuses fails as it does on other stores. */
    public static function explained(CodecException $failure): \Throwable
    {
        $cause = $failure->getPrevious();

        return $cause !== null && $cause::class === \Exception::class ? $cause : $failure;
    }

    /** @param array<array-key, mixed> $values */
    public function put(array $values, ?float $seconds): void
    {
        $batches = [];
        foreach ($values as $name => $value) {
            // Only a null's lifetime depends on its key.
            $batches[$value === null ? "null $name" : ''][$name] = $value;
        }
        foreach ($batches as $batch) {
            $lifetime = Lifetime::exact($this->policy((string) key($batch)), current($batch), $seconds);
            try {
                $this->client->putMany($batch, $lifetime->policy(), $this->tags);
            } catch (CodecException $failure) {
                throw self::explained($failure);
            }
            $this->replaced(array_keys($batch));
        }
    }

    public function add(string $name, mixed $value, int $seconds): bool
    {
        return $this->unfinished->held($name) === null
            && $this->putIf($name, $value, Lifetime::exact($this->policy($name), $value, $seconds), 0);
    }

    /** @param list<string>|null $tags in place of the store's */
    public function putIf(string $name, mixed $value, Lifetime $lifetime, int $version, ?array $tags = null): bool
    {
        try {
            $stored = $this->client->put($name, $value, $lifetime->policy(), $tags ?? $this->tags, $version);
        } catch (CodecException $failure) {
            throw self::explained($failure);
        }
        $stored && $this->replaced([$name]);

        return $stored;
    }

    /** Returns false, as phpredis does, if the key holds no integer or the sum would not be one. */
    public function increment(string $name, int $by): int|false
    {
        if ($held = $this->unfinished->held($name)) {
            if (!self::countable(($held->value)())) {
                return false;
            }
            $this->send($name, $held);
        }
        $sum = $this->count($name, $by) ?? ($this->makeCounter($name) ? $this->count($name, $by) : null);
        $sum === null || $this->unfinished->wrote($this->client, [$name], $this->tags);

        return $sum ?? false;
    }

    public function touch(string $name, int $seconds): bool
    {
        if ($held = $this->unfinished->held($name)) {
            $lifetime = $held->left()->endingIn($this->policy($name), ($held->value)(), $seconds);
            $this->unfinished->hold($name, $held->lasting($lifetime));

            return true;
        }
        $touched = $this->swap($name, fn (?Result $entry): array|bool => $entry === null
            ? false
            : [$entry->value, Lifetime::left($entry)->endingIn($this->policy($name), $entry->value, $seconds)]);
        $touched && $this->unfinished->wrote($this->client, [$name], $this->tags);

        return $touched;
    }

    private function policy(string $name): Policy
    {
        return $this->client->options->policyFor($name);
    }

    /** @param list<array-key> $names */
    private function replaced(array $names): void
    {
        array_map(fn (int|string $name) => $this->unfinished->replaced($this->client, "$name"), $names);
        $this->unfinished->wrote($this->client, $names, $this->tags);
    }

    /** Every process counts on from a counter's first value, so that value has to be in Corral. */
    private function send(string $name, Unsent $held): void
    {
        unset($this->unfinished->unsent[$name]);
        $held->send() === 0
            ? $this->putIf($name, ($held->value)(), $held->left(), 0)
            : $this->unfinished->wrote($this->client, [$name], $this->tags);
    }

    /** Redis also counts on from "5" and 5.0. */
    private static function countable(mixed $value): bool
    {
        return is_numeric($value) && (string) (int) $value === (string) $value;
    }

    private function count(string $name, int $by): ?int
    {
        try {
            return $this->client->increment($name, $by, new Policy(Policy::FOREVER, 0, 0, 0), $this->tags);
        } catch (RefusedException $refusal) {
            $isValue = in_array($refusal->getCode(), [Status::FAILED_PRECONDITION, Status::OUT_OF_RANGE], true);

            return $isValue ? null : throw $refusal;
        }
    }

    /** Returns whether it is worth counting again. */
    private function makeCounter(string $name): bool
    {
        return $this->swap($name, static fn (?Result $entry): array|bool => match (true) {
            $entry === null, is_int($entry->value) => true,
            self::countable($entry->value) => [(int) $entry->value, Lifetime::left($entry)],
            default => false,
        });
    }

    /**
     * Rewrites an entry without undoing another caller's write or invalidation.
     *
     * @param \Closure(?Result<mixed>): (array{mixed, Lifetime}|bool) $change gives the new value, or else the answer
     */
    private function swap(string $name, \Closure $change): bool
    {
        for ($attempt = 0, $refused = 0; $attempt < self::SWAP_ATTEMPTS; $attempt++, $refused = $entry->version) {
            $entry = $this->client->apart(fn () => $this->client->peek($name, new Policy(l1: false)));
            // A version that was refused and is still there has been invalidated.
            $next = $change(self::servable($entry) && $entry->version !== $refused ? $entry : null);
            if (is_bool($next)) {
                return $next;
            }
            if ($this->client->put($name, $next[0], $next[1]->policy(), $entry->tags, $entry->version)) {
                return true;
            }
        }

        throw new BusyException(Text::quote($name) . ' changes too often to be rewritten', $name, 1.0);
    }
}
