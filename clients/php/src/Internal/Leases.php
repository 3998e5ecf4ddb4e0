<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\BusyException;
use Corral\Exception\CorralException;
use Corral\Exception\FailingException;
use Corral\Exception\UnavailableException;
use Corral\Item;
use Corral\Rpc\AcquireLeaseResponse;
use Corral\Rpc\Outcome;
use Corral\Source;

/**
 * Asks who rebuilds some keys and acts on each answer, until every key has an outcome.
 *
 * @internal
 */
final class Leases
{
    /** After this many entries that do not decode, another writer is using another codec: stop competing. */
    private const MAX_REJECTED = 3;

    public function __construct(
        private readonly Gateway $gateway,
        private readonly Reader $reader,
        private readonly Rebuild $rebuild,
    ) {
    }

    /**
     * @param array<int, Wanted> $wanted at most a batch
     * @param \Closure(array<int, Item>): array<int, mixed> $loader
     * @param bool $onlyToStore the caller needs no value, so nothing is loaded without a lease
     */
    public function settle(array $wanted, \Closure $loader, bool $onlyToStore = false): void
    {
        $startedAt = hrtime(true);
        while ($wanted !== []) {
            $sentAt = hrtime(true);
            $answers = $this->acquire($wanted, ($sentAt - $startedAt) / 1e9);
            // A batch with a grant does not wait, so its BUSY answers are not final.
            $cutShort = array_intersect(array_column($answers, 'outcome'), [Outcome::GRANTED, Outcome::PASS]) !== [];
            $toLoad = [];
            foreach ($answers as $index => $answer) {
                if ($answer instanceof CorralException) {
                    $wanted[$index]->outcome = Batch::leftOut($answer) && count($wanted) > 1 ? null : $answer;
                } elseif ($this->mustLoad($wanted[$index], $answer, $sentAt, $cutShort)) {
                    $toLoad[$index] = $wanted[$index];
                }
            }
            $this->load($toLoad, $loader, $onlyToStore);
            $wanted = array_filter(array_diff_key($wanted, $toLoad), static fn (Wanted $one) => !$one->outcome);
        }
    }

    /**
     * Runs the loader without Corral, once this host has a slot for it.
     *
     * @param non-empty-array<int, Wanted> $wanted
     */
    public function fallBack(array $wanted, \Closure $loader): void
    {
        $options = $this->gateway->options;
        $wait = max(array_map(static fn (Wanted $one): float => $one->reserve ? 0 : $one->patience(), $wanted));
        // A nested load takes no slot, or loaders that hold them all would wait for one another.
        $slot = Loading::nested() ? null : FallbackSlot::take($this->gateway->host, $options->maxFallbacks, $wait);
        if ($slot === null && !Loading::nested()) {
            foreach ($wanted as $one) {
                $message = "Corral is unavailable and this host already runs $options->maxFallbacks loaders";
                $one->fail(new BusyException(Text::quote($one->key) . " was not loaded: $message", $one->key, 1.0));
            }

            return;
        }
        try {
            $this->rebuild->run($wanted, $loader, Source::Fallback);
        } finally {
            $slot?->free();
        }
    }

    /**
     * @param array<int, Wanted> $wanted
     * @return array<int, AcquireLeaseResponse|CorralException>
     */
    private function acquire(array $wanted, float $waited): array
    {
        $namespace = $this->gateway->options->namespace;
        $requests = array_map(
            static fn (Wanted $one) => $one->request($namespace, max(0, $one->patience() - $waited), Loading::nested()),
            $wanted,
        );

        return Batch::send($this->gateway, 'acquireLease', $requests, max(array_column($requests, 'waitMs')) / 1e3);
    }

    /** @param array<int, Wanted> $toLoad */
    private function load(array $toLoad, \Closure $loader, bool $onlyToStore): void
    {
        $toLoad = array_filter($toLoad, static fn (Wanted $one): bool => !$onlyToStore || $one->token !== '');
        if ($toLoad !== []) {
            $this->rebuild->run($toLoad, $loader, Source::Pass);
        }
    }

    /** If not, the key has its outcome or is to be asked for again. */
    private function mustLoad(Wanted $one, AcquireLeaseResponse $answer, int $sentAt, bool $cutShort): bool
    {
        $result = $answer->entry ? $this->reader->accept($one->key, $one->policy, $answer->entry, $sentAt) : null;
        $one->reserve = $one->policy->requireFresh || $one->minFreshMs > 0 ? null : $result;
        $one->token = $answer->leaseToken;
        if ($answer->outcome === Outcome::GRANTED || $answer->outcome === Outcome::PASS) {
            return true;
        }
        if ($answer->entry !== null && $result === null) {
            $one->rejected[] = $answer->entry->version;

            return count($one->rejected) >= self::MAX_REJECTED;
        }
        $one->outcome = $result ?? self::refusal($one->key, $answer, $cutShort);

        return false;
    }

    private static function refusal(string $key, AcquireLeaseResponse $answer, bool $cutShort): ?CorralException
    {
        $retryAfter = $answer->retryAfterMs / 1e3;

        return match ($answer->outcome) {
            Outcome::BUSY => $cutShort ? null : new BusyException(
                Text::quote($key) . ' is being rebuilt or its pool is full, and there is nothing to serve',
                $key,
                $retryAfter,
            ),
            Outcome::FAILING => new FailingException(
                'rebuilds of ' . Text::quote($key) . ' are failing: ' . Text::line($answer->failure->message ?? ''),
                $key,
                $retryAfter,
            ),
            default => new UnavailableException("Corral sent outcome $answer->outcome, which this client cannot use"),
        };
    }
}
