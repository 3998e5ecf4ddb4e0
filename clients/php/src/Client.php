<?php

declare(strict_types=1);

namespace Corral;

use Corral\Exception\CorralException;
use Corral\Exception\RetryLaterException;
use Corral\Exception\UnavailableException;
use Corral\Internal\Deferred;
use Corral\Internal\Fetcher;
use Corral\Internal\Gateway;
use Corral\Internal\Halves;
use Corral\Internal\Host;
use Corral\Internal\L1;
use Corral\Internal\Loading;
use Corral\Internal\Outbox;
use Corral\Internal\Preload;
use Corral\Internal\Reader;
use Corral\Internal\Text;
use Corral\Internal\Want;
use Corral\Internal\Writer;
use Corral\Rpc\Freshness;

/**
 * A cache in which one caller, fleet-wide, rebuilds a key while the others wait or get its stale value.
 *
 * Wherever a method takes $ttl, that is seconds, a Policy, or null for the ttl of the key's prefix.
 * Its parts are made on first use, so that a web request that only hits loads few classes.
 */
final class Client
{
    private ?L1 $l1 = null;
    private ?Reader $reader = null;
    private ?Fetcher $fetcher = null;

    private function __construct(private readonly Host $host, public readonly Options $options)
    {
    }

    /**
     * Sends nothing yet, so it works while Corral is away.
     *
     * @param string|list<string> $address "host:port" or "unix:/path"; several as a list or with commas between
     */
    public static function connect(
        #[\SensitiveParameter] string|array $address = '127.0.0.1:7420',
        Options $options = new Options(),
    ): self {
        return new self(new Host($address, $options), $options);
    }

    /**
     * Returns the key's value, running $loader if this caller is the one to rebuild it, or if Corral is away.
     *
     * @template T
     * @param callable(Item): T $loader
     * @param (callable(RetryLaterException): T)|null $fallback answers in place of that exception
     * @return T
     * @throws CorralException
     */
    public function remember(string $key, float|Policy|null $ttl, callable $loader, ?callable $fallback = null): mixed
    {
        if (Host::$loading) {
            return $this->fetcher()->nested($key, $ttl, $loader, $fallback)->value;
        }
        // A valid bare lifetime has no say in a hit, and merging it in is a fair part of the cost of one.
        $policy = $this->options->policyFor($key, \is_float($ttl) && $ttl >= 0.001 ? null : $ttl);
        if ($policy->l1 && $this->l1()->find($key, $policy, $value, $minFreshMs)) {
            if ($minFreshMs !== null) {
                $this->fetcher()->refreshLater($key, $this->options->policyFor($key, $ttl), $minFreshMs, $loader);
            }

            return $value;
        }
        $sentAt = \hrtime(true);
        if ($this->reader()->hit($key, $policy, $sentAt, $read, $value)) {
            return $value;
        }
        $want = new Want($key, $this->options->policyFor($key, $ttl));

        return $this->fetcher()->one($want, $read, $sentAt, $loader, $fallback)->value;
    }

    /**
     * remember(), with the value's source and age.
     *
     * @template T
     * @param callable(Item): T $loader
     * @param (callable(RetryLaterException): T)|null $fallback
     * @return Result<T>
     * @throws CorralException
     */
    public function fetch(string $key, float|Policy|null $ttl, callable $loader, ?callable $fallback = null): Result
    {
        if (Host::$loading) {
            return $this->fetcher()->nested($key, $ttl, $loader, $fallback);
        }
        $policy = $this->options->policyFor($key, \is_float($ttl) && $ttl >= 0.001 ? null : $ttl);
        $copy = $policy->l1 ? $this->l1()->result($key, $policy, $minFreshMs) : null;
        if ($copy !== null && ($copy->value !== null || !$policy->reloadNull)) {
            if ($minFreshMs !== null) {
                $this->fetcher()->refreshLater($key, $this->options->policyFor($key, $ttl), $minFreshMs, $loader);
            }

            return $copy;
        }
        $sentAt = \hrtime(true);
        if ($this->reader()->hit($key, $policy, $sentAt, $read, $value) && ($value !== null || !$policy->reloadNull)) {
            return Reader::result($read, $value, Source::Hit, 0.0, $this->reader->isDirect($read));
        }
        $want = new Want($key, $this->options->policyFor($key, $ttl));

        return $this->fetcher()->one($want, $read, $sentAt, $loader, $fallback);
    }

    /**
     * remember() for many keys. The loader gets the keys that this caller must load, and their items by key.
     * It returns values by key; a key that it leaves out is not found. It may run more than once.
     *
     * @template T
     * @param iterable<string|int> $keys
     * @param callable(list<string>, array<array-key, Item>): iterable<array-key, T> $loader
     * @param (callable(RetryLaterException): T)|null $fallback runs for each key that needs it
     * @return array<array-key, T|null> by key, in order
     * @throws CorralException
     */
    public function rememberMany(
        iterable $keys,
        float|Policy|null $ttl,
        callable $loader,
        ?callable $fallback = null,
    ): array {
        return \array_map(static fn (Result $one) => $one->value, $this->fetchMany($keys, $ttl, $loader, $fallback));
    }

    /**
     * rememberMany(), with each value's source and age.
     *
     * @param iterable<string|int> $keys
     * @return array<array-key, Result<mixed>>
     * @throws CorralException
     */
    public function fetchMany(
        iterable $keys,
        float|Policy|null $ttl,
        callable $loader,
        ?callable $fallback = null,
    ): array {
        return $this->fetcher()->many(Text::strings($keys), $ttl, $loader, $fallback);
    }

    /**
     * Rebuilds the key now, however fresh it is, unless another caller is already doing so.
     *
     * @template T
     * @param callable(Item): T $loader
     * @return Result<T> never stale
     * @throws CorralException also while Corral is away
     */
    public function refresh(string $key, float|Policy|null $ttl, callable $loader): Result
    {
        return $this->fetcher()->refresh($key, $this->options->policyFor($key, $ttl), $loader);
    }

    /**
     * For schedulers: rebuilds the key if less than $minFresh seconds of fresh time are left. It never waits.
     *
     * @param callable(Item): mixed $loader
     * @return bool whether this caller rebuilt it
     * @throws CorralException also while Corral is away
     */
    public function keepWarm(string $key, float|Policy|null $ttl, callable $loader, float $minFresh): bool
    {
        return $this->fetcher()->keepWarm($key, $this->options->policyFor($key, $ttl), $loader, $minFresh);
    }

    /** Returns the key's fresh value, or $default if there is none or Corral is away. */
    public function get(string $key, mixed $default = null, ?Policy $policy = null): mixed
    {
        $resolved = $this->options->policyFor($key, $policy);
        if ($resolved->l1 && !Host::$loading && $this->l1()->find($key, $resolved, $value) && $value !== null) {
            return $value;
        }
        $values = $this->getMany([$key], $policy);

        return $values === [] ? $default : \current($values);
    }

    /**
     * @param iterable<string|int> $keys
     * @return array<array-key, mixed> the fresh values by key; the other keys are left out
     */
    public function getMany(iterable $keys, ?Policy $policy = null): array
    {
        $values = [];
        foreach ($this->reader()->peek(Text::strings($keys), $policy, Freshness::FRESH) as $key => $read) {
            if (!$read instanceof Result) {
                $read instanceof UnavailableException || throw $read;
            } elseif ($read->found) {
                $values[$key] = $read->value;
            }
        }

        return $values;
    }

    /**
     * Returns the key's entry, fresh or stale, or null if it has none. Unlike get(), it throws while Corral is away.
     *
     * @return Result<mixed>|null
     * @throws CorralException
     */
    public function peek(string $key, ?Policy $policy = null): ?Result
    {
        return $this->peekMany([$key], $policy)[$key] ?? null;
    }

    /**
     * @param iterable<string|int> $keys
     * @return array<array-key, Result<mixed>> by key; keys with no entry are left out
     * @throws CorralException
     */
    public function peekMany(iterable $keys, ?Policy $policy = null): array
    {
        return \array_map(
            static fn (object $read): Result => $read instanceof Result ? $read : throw $read,
            $this->reader()->peek(Text::strings($keys), $policy),
        );
    }

    /**
     * peekMany() for the adapters, in which a key that Corral cannot read just now costs no other key its entry.
     *
     * @internal
     * @param iterable<string|int> $keys
     * @param UnavailableException|null $outage is set if such a key was left out
     * @param int $worst the Freshness past which an entry is left out
     * @return array<array-key, Result<mixed>>
     * @throws CorralException any other failure
     */
    public function peekAvailable(
        iterable $keys,
        ?UnavailableException &$outage = null,
        int $worst = Freshness::STALE,
    ): array {
        $entries = [];
        foreach ($this->reader()->peek(Text::strings($keys), null, $worst) as $key => $read) {
            match (true) {
                $read instanceof Result => $entries[$key] = $read,
                $read instanceof UnavailableException => $outage = $read,
                default => throw $read,
            };
        }

        return $entries;
    }

    /**
     * Inside a loader, runs $read so that nothing that it reads, through any client, is a part of the loader's value.
     *
     * @template T
     * @param callable(): T $read
     * @return T
     */
    public function apart(callable $read): mixed
    {
        return Loading::apart($read(...));
    }

    /**
     * Stores a value and outdates rebuilds in flight. To cache what you read from the origin, use remember().
     *
     * @param list<string> $tags
     * @param int|null $ifVersion store only if the entry has this Result::$version, or with 0 if there is none
     * @return bool false only if $ifVersion did not match
     * @throws CorralException
     */
    public function put(
        string $key,
        mixed $value,
        float|Policy|null $ttl = null,
        array $tags = [],
        ?int $ifVersion = null,
    ): bool {
        return $this->writer()->put([$key => $value], $ttl, $tags, $ifVersion)[$key]->stored;
    }

    /**
     * It is not atomic: after an exception some values may be stored.
     *
     * @param iterable<array-key, mixed> $values by key
     * @param list<string> $tags
     * @throws CorralException
     */
    public function putMany(iterable $values, float|Policy|null $ttl = null, array $tags = []): void
    {
        $this->writer()->put($values, $ttl, $tags);
    }

    /**
     * Adds to a counter atomically and returns it. $ttl (forever by default) and $tags count only when it starts.
     *
     * @param list<string> $tags
     * @throws CorralException
     */
    public function increment(string $key, int $by = 1, float|Policy|null $ttl = null, array $tags = []): int
    {
        return $this->writer()->increment($key, $by, $ttl, $tags);
    }

    /**
     * Outdates keys and tags, rebuilds in flight included. Call it after the commit, and again if it throws.
     *
     * @param string|list<string|int> $keys
     * @param string|list<string|int> $tags
     * @param bool $soft turn fresh into stale, instead of leaving nothing to serve
     * @param float|null $settle seconds for which the origin's replicas may still give the old row
     * @return int how many of the keys had a value
     * @throws CorralException
     */
    public function invalidate(
        string|array $keys = [],
        string|array $tags = [],
        bool $soft = false,
        ?float $settle = null,
    ): int {
        return $this->writer()->invalidate((array) $keys, (array) $tags, $soft, $settle);
    }

    /**
     * Outdates the whole namespace. It takes time in proportion to the store's size.
     *
     * @throws CorralException
     */
    public function invalidateAll(bool $soft = false): void
    {
        $this->writer()->invalidateAll($soft);
    }

    /**
     * Adds an invalidation to the outbox table, in the connection's open transaction, and sends nothing. If that
     * commits, a server with --outbox applies it, whatever becomes of this process. Send the result after the commit.
     *
     * @param string|list<string|int> $keys
     * @param string|list<string|int> $tags
     * @throws CorralException|\PDOException after which you must roll back
     */
    public function invalidateInTransaction(
        \PDO $pdo,
        string|array $keys = [],
        string|array $tags = [],
        bool $soft = false,
        ?float $settle = null,
        bool $all = false,
    ): Pending {
        (new Outbox($pdo, $this->options))->add((array) $keys, (array) $tags, $all, $soft, $settle);

        return new Pending($this, (array) $keys, (array) $tags, $soft, $settle, $all);
    }

    /**
     * Runs this process's queued refreshes now. Long-lived workers call it after each request or job.
     *
     * @return int how many there were
     */
    public function runDeferred(): int
    {
        return Deferred::run();
    }

    /**
     * @param list<string> $keyPrefixes only keys that start with one of these; tags are always sent
     * @throws CorralException
     */
    public function subscribe(array $keyPrefixes = []): Subscription
    {
        return Subscription::open($this->gateway(), Text::strings($keyPrefixes, 'prefix'));
    }

    /** What corral-listen runs, for a command of your own. */
    public function listener(): Listener
    {
        return new Listener($this->gateway(), $this->host, $this->l1()->file);
    }

    /** Whether this process has APCu and a listener vouches for it right now. */
    public function l1IsOn(): bool
    {
        return $this->l1()->trustedEpoch() !== null;
    }

    /** @internal */
    public function halves(): Halves
    {
        return new Halves($this, $this->reader(), $this->l1(), $this->fetcher(...));
    }

    private function l1(): L1
    {
        return $this->l1 ??= new L1($this->host, $this->options->namespace, $this->options->l1Bytes);
    }

    private function gateway(): Gateway
    {
        return $this->reader()->gateway();
    }

    private function reader(): Reader
    {
        if ($this->reader === null) {
            $this->options->valkey === null ? Preload::hit() : Preload::directHit();
            $this->reader = new Reader($this->host, $this->options, $this->l1());
        }

        return $this->reader;
    }

    private function writer(): Writer
    {
        return new Writer($this->gateway(), $this->l1());
    }

    private function fetcher(): Fetcher
    {
        return $this->fetcher ??= new Fetcher($this->gateway(), $this->reader(), $this->writer(), $this->l1());
    }
}
