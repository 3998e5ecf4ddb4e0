<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Exception\CodecException;
use Corral\Exception\RecursionException;
use Corral\Exception\UnavailableException;
use Corral\Internal\Loading;
use Corral\Internal\Parts;
use Corral\Item;
use Corral\Policy;
use Corral\Result;
use Corral\Rpc\Entry;
use Corral\Source;
use Illuminate\Cache\Repository;

/**
 * One call of remember() or flexible() that was not a plain hit, or of keepWarm().
 *
 * @internal
 */
final class ReadThrough
{
    private readonly string $name;
    private readonly Policy $policy;
    private readonly Unfinished $unfinished;

    /** The key has an entry, even if that is a null. */
    private bool $occupied = false;

    /** A remember() of the same key inside the callback left a value, which the callback's own replaces. */
    private bool $hadInner = false;

    private bool $ran = false;

    /** The caller has its answer, so a load from now on is a deferred refresh. */
    private bool $answered = false;

    /** @var (\Closure(bool): void)|null announces the write, given whether the fill was stored */
    private ?\Closure $ending = null;

    /**
     * @param \Closure(mixed): array{0: ?int, 1?: ?int} $times gives a value's fresh time and, for flexible(), its
     *        whole lifetime; null is forever
     */
    public function __construct(
        private readonly CorralStore $store,
        private readonly string $key,
        private readonly \Closure $callback,
        private readonly \Closure $times,
        private readonly Announcer $announcer,
    ) {
        $this->name = $store->keys->stored($key);
        $this->policy = $store->client()->options->policyFor($this->name);
        $this->unfinished = $store->unfinished;
    }

    /** @return array{mixed, bool} as Laravel's remember(), which takes no lease */
    public static function plainly(Repository $cache, mixed $key, mixed $ttl, \Closure $callback): array
    {
        if (($value = $cache->get($key)) !== null) {
            return [$value, true];
        }
        $cache->put($key, $value = $callback(), is_array($ttl) ? $ttl[0] : value($ttl, $value));

        return [$value, false];
    }

    /** @return array{mixed, bool} the value, and whether it came from the cache */
    public function fetch(int $now, Entry|UnavailableException|false|null $read): array
    {
        if ($read instanceof UnavailableException && $this->store->strict) {
            throw $read;
        }
        $held = $this->unfinished->held($this->name);
        $this->occupied = $held !== null || $read instanceof Entry;
        $value = $held === null ? null : ($held->value)();
        if ($value !== null || ($held !== null && $this->policy->notFoundTtl > 0)) {
            return $this->cached(new Result($value, Source::Hit));
        }
        $inner = array_key_exists($this->name, $this->unfinished->building);

        return $inner || $this->store->transactions->open()
            ? $this->withoutWaiting($now, $read, $inner)
            : $this->lease($now, $read, new Policy());
    }

    public function keepWarm(float $minFresh): bool
    {
        $policy = new Policy(Policy::FOREVER, inheritTags: $this->policy->inheritTags ?? false);
        $rebuilt = !$this->store->transactions->open()
            && $this->store->client()->keepWarm($this->name, $policy, $this->load(...), $minFresh);
        $this->end($rebuilt);

        return $rebuilt;
    }

    /**
     * A holder's query may be waiting for this transaction's locks, or the holder may be this process.
     *
     * @param bool $inner the call is inside its own key's callback
     * @return array{mixed, bool}
     */
    private function withoutWaiting(int $now, Entry|UnavailableException|false|null $read, bool $inner): array
    {
        $entry = $this->peek($read);
        if ($entry === null) {
            return $this->loadAside($inner || $read instanceof UnavailableException, $read->version ?? 0);
        }

        // A fetch queues the refresh of a stale value.
        return $entry->source === Source::Stale && !$inner
            ? $this->lease($now, $read, new Policy(wait: 0, retryLater: false))
            : $this->cached($entry);
    }

    /** @return Result<mixed>|null */
    private function peek(Entry|UnavailableException|false|null $read): ?Result
    {
        $entry = $read === false || $read instanceof Entry
            ? $this->store->client()->peekAvailable([$this->name])[$this->name] ?? null
            : null;
        $usable = Entries::servable($entry)
            && ($entry->value !== null || $this->policy->notFoundTtl > 0)
            && !$this->unfinished->outdates($this->name, $this->store->keys->tags, $entry->version);

        return $usable ? $entry : null;
    }

    /**
     * @param Result<mixed> $entry
     * @return array{mixed, true}
     */
    private function cached(Result $entry): array
    {
        $this->announcer->hit($entry->value, $entry->age);

        return [$entry->value, true];
    }

    /** @return array{mixed, bool} */
    private function lease(int $now, Entry|UnavailableException|false|null $read, Policy $call): array
    {
        // The real lifetime may depend on the value, so load() sets it.
        $call = $call->with(new Policy(Policy::FOREVER, lenient: true, reloadNull: !($this->policy->notFoundTtl > 0)));
        try {
            $result = $this->store->halves->miss($this->name, $now, $read, $call, function (Item $item): mixed {
                $this->answered || $this->announcer->hit(null, 0);

                return $this->load($item);
            });
        } catch (RecursionException $recursion) {
            // The outer fetch is not Laravel's, but the client's own.
            return $this->ran ? throw $recursion : $this->loadAside(true, 0);
        } catch (CodecException $failure) {
            throw Entries::explained($failure);
        }
        // A value that the callback built from an invalidated part is stale too, but has no version.
        $cached = in_array($result->source, [Source::L1, Source::Hit, Source::Stale], true) && $result->version !== 0;
        $cached && !$this->ran && $this->cached($result);
        $this->end($result->version !== 0);
        $this->answered = true;

        return [$result->value, $cached];
    }

    /**
     * Runs the callback with no lease, and keeps its value here until the commit or the outer callback's end.
     *
     * @return array{mixed, false}
     */
    private function loadAside(bool $neverStored, int $over): array
    {
        $this->announcer->hit(null, 0);
        $fill = $neverStored || $this->store->transactions->mayHaveSnapshot()
            ? null
            : $this->store->halves->permit($this->name, $over);
        $halves = $this->store->halves;
        $value = $halves->aside($this->name, function () use (&$own): mixed {
            return $this->run($own);
        }, $parts);
        $lifetime = $this->offer($value, $own, $parts);
        $whole = $halves->whole($this->name, $parts, $this->store->keys->tags, $lifetime->fresh ?? INF);
        $aside = new Aside($halves, $whole, $parts->unsent);
        $aside->use();
        if ($lifetime !== null) {
            try {
                $bytes = $this->policy->codec->encode($value);
            } catch (CodecException $failure) {
                throw Entries::explained($failure);
            }
            $copy = $aside->reading(fn (): mixed => $this->policy->codec->decode($bytes));
            $fill = $fill === null ? null : $aside->filling($fill);
            // A callback that ended the transaction may have rolled it back.
            if ($this->store->transactions->open() || array_key_exists($this->name, $this->unfinished->building)) {
                $this->unfinished->hold($this->name, new Unsent($copy, $lifetime, $this->store->keys->tags, $fill));
            }
        }
        $this->end(true);

        return [$value, false];
    }

    private function load(Item $item): mixed
    {
        // A deferred refresh can run inside a transaction, and a callback can leave one open.
        $inTransaction = $this->store->transactions->open();
        $value = $this->run($own);
        if ($inTransaction || $this->store->transactions->open()) {
            $item->doNotStore(0);
        } elseif (($lifetime = $this->offer($value, $own, Loading::parts())) === null) {
            $item->doNotStore($own === null ? 1.0 : 0.0);
        } else {
            $lifetime->describe($item->tag(...$this->store->keys->tags));
        }
        $this->answered && $this->end(true);

        return $value;
    }

    /** @param int|null $own is set to the version that the callback itself wrote to the key */
    private function run(?int &$own): mixed
    {
        $this->ran = true;
        $outermost = !array_key_exists($this->name, $this->unfinished->building);
        $this->unfinished->building += [$this->name => null];
        try {
            return ($this->callback)();
        } finally {
            $own = $this->unfinished->building[$this->name];
            $this->occupied = $this->occupied || $own !== null;
            $this->hadInner = isset($this->unfinished->unsent[$this->name]);
            if ($outermost) {
                unset($this->unfinished->building[$this->name], $this->unfinished->unsent[$this->name]);
            }
        }
    }

    /** Begins the write. Returns the value's lifetime if it has yet to be stored. */
    private function offer(mixed $value, ?int $own, Parts $parts): ?Lifetime
    {
        $times = ($this->times)($value);
        $total = end($times);
        if ($total === 0) {
            // A forget that is not needed would end the pass, and the waiters would load one after another.
            $existed = $this->occupied && $this->attempt(fn (): bool => $this->store->forget($this->key));
            $this->announcer->forgotten($existed || $this->hadInner);

            return null;
        }
        $lifetime = Lifetime::loaded($this->policy, $value, $times);
        $this->announcer->writing($value, $total);
        // The callback's own write has outdated the lease, and the callback's result is to replace it.
        $put = $own !== null && $this->attempt(fn (): bool => $this->replace($own, $value, $lifetime, $parts));
        $this->ending = fn (bool $filled) => $this->announcer->written($put || $filled, $value, $total);

        return $put ? null : $lifetime;
    }

    private function replace(int $own, mixed $value, Lifetime $lifetime, Parts $parts): bool
    {
        $whole = $this->store->halves->whole($this->name, $parts, $this->store->keys->tags, INF);
        if (!$whole->mayBePut()) {
            $this->store->forget($this->key);

            return false;
        }
        $lifetime = $lifetime->freshUntil($whole->freshUntil);

        return $this->store->entries()->putIf($this->name, $value, $lifetime, $own, $whole->tags);
    }

    private function attempt(\Closure $write): bool
    {
        try {
            return $write();
        } catch (UnavailableException) {
            return false;
        }
    }

    private function end(bool $filled): void
    {
        [$ending, $this->ending] = [$this->ending, null];
        $ending === null || $ending($filled);
    }
}
