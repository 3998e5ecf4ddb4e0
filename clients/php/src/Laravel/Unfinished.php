<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Client;
use Corral\Exception\CorralException;
use Corral\Policy;
use Corral\Result;

/**
 * What this process has yet to do in one namespace, when its transactions and callbacks end.
 *
 * @internal
 */
final class Unfinished
{
    private const MAX_UNSENT = 1000;

    /** @var array<array-key, Unsent> by key, oldest first */
    public array $unsent = [];

    /** @var array<array-key, int|null> the keys whose callbacks run, and the version that each wrote to its own key */
    public array $building = [];

    /** The client that is to repeat the invalidations below, if there are any. */
    public ?Client $owing = null;

    /** Made by the first invalidation that goes to an outbox. */
    public ?OutboxRows $rows = null;

    /** Whether each of the invalidations below is in the outbox of every transaction that was open. */
    public bool $inOutbox = true;

    private bool $all = false;

    /** @var array<array-key, true> */
    private array $keys = [];

    /** @var array<array-key, true> */
    private array $tags = [];

    /** @var array<array-key, int> the versions of this process's later writes, which must outlast the repeat */
    private array $written = [];

    public function isEmpty(): bool
    {
        return $this->unsent === [] && $this->owing === null;
    }

    public function hold(string $key, Unsent $value): void
    {
        $this->unsent[$key] = $value;
        if (count($this->unsent) > self::MAX_UNSENT) {
            unset($this->unsent[array_key_first($this->unsent)]);
        }
    }

    public function held(string $key): ?Unsent
    {
        return isset($this->unsent[$key]) && !$this->unsent[$key]->left()->isOver() ? $this->unsent[$key] : null;
    }

    /**
     * @param Client|null $repeat is to do it again after the commit
     * @param list<string> $keys
     * @param list<string> $tags
     */
    public function invalidated(?Client $repeat, array $keys, array $tags, bool $all): void
    {
        $keys = array_fill_keys($keys, true);
        $this->unsent = $all ? [] : array_filter(
            array_diff_key($this->unsent, $keys),
            static fn (Unsent $value): bool => array_intersect($value->tags, $tags) === [],
        );
        if ($repeat !== null) {
            $this->owing = $repeat;
            $this->all = $this->all || $all;
            $this->keys += $keys;
            $this->tags += array_fill_keys($tags, true);
        }
    }

    /**
     * @param list<array-key> $keys
     * @param list<string> $tags
     */
    public function wrote(Client $client, array $keys, array $tags): void
    {
        $watched = [];
        foreach ($keys as $key) {
            unset($this->unsent[$key]);
            if (array_key_exists($key, $this->building) || $this->covers("$key", $tags)) {
                $watched[] = $key;
            }
        }
        foreach ($watched === [] ? [] : self::peek($client, $watched) as $key => $entry) {
            if (array_key_exists($key, $this->building)) {
                $this->building[$key] = $entry->version;
            }
            if ($this->owing !== null) {
                $this->written[$key] = $entry->version;
            }
        }
    }

    /** A value that is put after its key was forgotten has replaced the old row, and has fenced its readers. */
    public function replaced(Client $client, string $key): void
    {
        unset($this->keys[$key]);
        $this->rows?->withdraw($client->options, $key);
    }

    /**
     * Whether an entry may be older than what this transaction has written.
     *
     * @param list<string> $tags
     */
    public function outdates(string $key, array $tags, int $version): bool
    {
        return $this->covers($key, $tags) && ($this->written[$key] ?? null) !== $version;
    }

    /** Stores what the transactions loaded. The values of callbacks that still run stay theirs. */
    public function sendLoaded(): void
    {
        foreach (array_diff_key($this->unsent, $this->building) as $key => $value) {
            unset($this->unsent[$key]);
            $version = $value->left()->isOver() ? 0 : $value->send();
            if ($this->owing !== null) {
                $this->written[$key] = $version;
            }
        }
    }

    /** @throws CorralException */
    public function repeatInvalidations(): void
    {
        $client = $this->owing;
        if ($client === null) {
            return;
        }
        $own = array_filter(
            $this->written === [] ? [] : self::peek($client, array_keys($this->written)),
            fn (Result $entry, int|string $key): bool => $entry->version === $this->written[$key]
                && $this->covers("$key", $entry->tags),
            ARRAY_FILTER_USE_BOTH,
        );
        // Keys and tags have settle times, which a flush lacks.
        $client->invalidate(array_keys($this->keys), array_keys($this->tags));
        if ($this->all) {
            $client->invalidateAll();
        }
        foreach ($own as $key => $entry) {
            if ($client->put("$key", $entry->value, Lifetime::left($entry)->policy(), $entry->tags, 0)) {
                $this->wrote($client, [$key], $entry->tags);
            }
        }
    }

    public function dropInvalidations(): void
    {
        [$this->owing, $this->all, $this->keys, $this->tags, $this->written] = [null, false, [], [], []];
        $this->inOutbox = true;
    }

    /** @param list<string> $tags */
    private function covers(string $key, array $tags): bool
    {
        return $this->all || isset($this->keys[$key]) || array_intersect_key(array_flip($tags), $this->tags) !== [];
    }

    /**
     * @param list<array-key> $keys
     * @return array<array-key, Result<mixed>>
     */
    private static function peek(Client $client, array $keys): array
    {
        return $client->apart(static fn () => $client->peekMany($keys, new Policy(l1: false, requireFresh: false)));
    }
}
