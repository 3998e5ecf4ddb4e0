<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\BusyException;
use Corral\Exception\CorralException;
use Corral\Exception\FailingException;
use Corral\Exception\RetryLaterException;
use Corral\Exception\UnavailableException;
use Corral\Item;
use Corral\Policy;
use Corral\Result;
use Corral\Rpc\AcquireLeaseResponse;
use Corral\Rpc\Outcome;
use Corral\Source;
use Corral\Transport\Status;

/**
 * Asks who rebuilds some keys and acts on each answer, until every want has an outcome.
 *
 * @internal
 */
final class Leases
{
    public function __construct(
        private readonly Gateway $gateway,
        private readonly Reader $reader,
        private readonly Rebuild $rebuild,
    ) {
    }

    /**
     * @param array<int, Want> $wants at most a batch
     * @param \Closure(array<int, Item>): array<int, mixed> $loader
     * @param bool $onlyToStore the caller needs no value, so nothing is loaded without a lease
     */
    public function settle(array $wants, \Closure $loader, bool $onlyToStore = false): void
    {
        // A batch first asks without waiting, or a key that passes would be loaded only after the others' waits.
        for ($open = $wants, $mayWait = count($wants) === 1; $open !== []; $mayWait = true) {
            $toLoad = $this->ask($open, $mayWait);
            $open = array_filter(array_diff_key($open, $toLoad), static fn (Want $want): bool => !$want->outcome);
            $toLoad = array_filter($toLoad, static fn (Want $want): bool => !$onlyToStore || $want->leaseToken !== '');
            if ($toLoad !== []) {
                $this->rebuild->run($toLoad, $loader, Source::Pass);
            }
        }
        $refused = $onlyToStore ? [] : array_filter(
            $wants,
            static fn (Want $want): bool => $want->outcome instanceof RetryLaterException
                && !$want->loaderThrew && !$want->accepts($want->outcome),
        );
        if ($refused !== []) {
            $this->insist($refused, $loader);
        }
    }

    /**
     * Runs the loader without Corral, once this host has a permit for it.
     *
     * @param non-empty-array<int, Want> $wants
     */
    public function fallBack(array $wants, \Closure $loader): void
    {
        $most = $this->gateway->options->maxFallbacks;
        $permit = $this->permit($wants, $most);
        foreach ($permit === null ? $wants : [] as $index => $want) {
            $message = "was not loaded: Corral is unavailable and this host already runs $most loaders";
            $busy = new BusyException(Text::quote($want->key) . " $message", $want->key, 1.0);
            if ($want->reserve !== null || $want->accepts($busy)) {
                $want->fail($busy);
                unset($wants[$index]);
            }
        }
        try {
            if ($wants !== []) {
                FallbackReport::count($this->gateway->host);
                $this->rebuild->run($wants, $loader, Source::Fallback);
            }
        } finally {
            $permit?->free();
        }
    }

    /**
     * Loads for callers that were refused and take no refusal, a few at a time on each host.
     *
     * @param non-empty-array<int, Want> $wants
     */
    private function insist(array $wants, \Closure $loader): void
    {
        $pools = array_filter(array_column($wants, 'policy'), static fn (Policy $one) => ($one->pool ?? '') !== '');
        $most = min([$this->gateway->options->maxFallbacks, ...array_column($pools, 'poolLimit')]);
        $first = reset($wants);
        $turn = $first->policy->inTurn && !Host::$loading
            ? FallbackPermit::turn($this->gateway->host, $first->key, $first->patience())
            : null;
        $permit = $this->permit($wants, $most);
        try {
            foreach ($wants as $want) {
                [$want->insists, $want->outcome] = [true, null];
            }
            // There may be a value by now. If not, the answer's token lets this load be stored, and end the back-off.
            $this->ask($wants, false);
            $wants = array_filter($wants, static fn (Want $want): bool => !$want->outcome instanceof Result);
            $wants === [] || $this->rebuild->run($wants, $loader, Source::Pass);
        } finally {
            $permit?->free();
            $turn?->free();
        }
    }

    /**
     * Returns null if all $most stay taken for as long as the wants will wait.
     *
     * @param non-empty-array<int, Want> $wants
     */
    private function permit(array $wants, int $most): ?FallbackPermit
    {
        $wait = max(array_map(static fn (Want $want): float => $want->reserve ? 0 : $want->patience(), $wants));

        // A nested load takes none of the host's, or loaders that hold them all would wait for one another.
        return Host::$loading ? new FallbackPermit(null) : FallbackPermit::take($this->gateway->host, $most, $wait);
    }

    /**
     * Makes one call, and gives the wants that it settles their outcomes.
     *
     * @param array<int, Want> $wants
     * @return array<int, Want> those that this caller must load
     */
    private function ask(array $wants, bool $mayWait): array
    {
        Preload::rebuild();
        $sentAt = hrtime(true);
        $namespace = $this->gateway->options->namespace;
        $requests = $patienceMs = $toLoad = [];
        foreach ($wants as $index => $want) {
            $patienceMs[$index] = Values::milliseconds($want->patience());
            $requests[$index] = $want->request($namespace, $mayWait ? $patienceMs[$index] : 0, Host::$loading);
        }
        $wait = $mayWait ? max($patienceMs) / 1e3 : 0;
        $answers = Batch::send($this->gateway, 'acquireLease', $requests, $wait);
        $granted = in_array(Outcome::GRANTED, array_column($answers, 'outcome'), true);
        // A server that stops fails only the keys that still wait, so the call as a whole was not tried on another.
        $cutShort = $mayWait && array_column($answers, 'outcome') !== [];
        foreach ($answers as $index => $answer) {
            $waitedOut = Step::waitedOut($requests[$index]->waitMs, $patienceMs[$index], $granted);
            if ($answer instanceof CorralException) {
                $again = Batch::leftOut($answer) || ($cutShort && $answer->getCode() === Status::UNAVAILABLE);
                $wants[$index]->outcome = $again && count($wants) > 1 ? null : $answer;
            } elseif ($this->mustLoad($wants[$index], $answer, $sentAt, $waitedOut)) {
                $toLoad[$index] = $wants[$index];
            }
        }

        return $toLoad;
    }

    /** If not, the want has its outcome or is to be asked for again. */
    private function mustLoad(Want $want, AcquireLeaseResponse $answer, int $sentAt, bool $waitedOut): bool
    {
        $result = $answer->entry ? $this->reader->accept($want->key, $want->policy, $answer->entry, $sentAt) : null;
        $spare = $want->saw($answer->entry, $result, $this->gateway->host);
        $want->leaseToken = $answer->leaseToken;
        $want->passed = $answer->outcome === Outcome::PASS;
        $want->settlesUntil = Part::after($answer->provisionalMs);
        $want->waitToken = $want->waitToken === '' ? $answer->waitToken : $want->waitToken;
        // With a spare to show, the server may not have waited at all.
        $step = Step::after($answer, $result !== null, count($want->rejected), $waitedOut && !$spare, $spare);
        match ($step) {
            Step::Serve => $want->outcome = $result,
            Step::Reject => $want->rejected[] = $answer->entry->version,
            Step::Busy, Step::Failing => $want->fail(self::refusal($step, $want->key, $answer)),
            Step::Error => $want->outcome = self::refusal($step, $want->key, $answer),
            default => null,
        };

        // PHP has no background in which to keep a lease, so a refresh that was granted runs now.
        return $step === Step::Rebuild || $step === Step::ServeAndRefresh || $step === Step::Pass;
    }

    private static function refusal(Step $step, string $key, AcquireLeaseResponse $answer): CorralException
    {
        $retryAfter = $answer->retryAfterMs / 1e3;

        return match ($step) {
            Step::Busy => new BusyException(
                Text::quote($key) . ' is being rebuilt or its pool is full, and there is nothing to serve',
                $key,
                $retryAfter,
            ),
            Step::Failing => new FailingException(
                'rebuilds of ' . Text::quote($key) . ' are failing: ' . Text::line($answer->failure->message ?? ''),
                $key,
                $retryAfter,
            ),
            default => new UnavailableException("Corral sent outcome $answer->outcome, which this client cannot use"),
        };
    }
}
