<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\CodecException;
use Corral\Exception\CorralException;
use Corral\Exception\InvalidArgumentException;
use Corral\Exception\UnavailableException;
use Corral\Item;
use Corral\Result;
use Corral\Rpc;
use Corral\Source;
use Corral\Transport\Status;
use Corral\Transport\StatusException;
use Corral\Transport\Stream;

/**
 * Runs a loader once for some keys, and ends each lease among them with a Fill or a release.
 *
 * @internal
 */
final class Rebuild
{
    private const PASS_SECONDS = 1.0;

    public function __construct(
        private readonly Gateway $gateway,
        private readonly Writer $writer,
        private readonly Loading $loading,
    ) {
    }

    /**
     * @param array<int, Wanted> $wanted at most a batch
     * @param \Closure(array<int, Item>): array<int, mixed> $loader
     * @param Source $unleased the source of the keys that have no lease
     */
    public function run(array $wanted, \Closure $loader, Source $unleased): void
    {
        $hold = $this->hold(array_filter($wanted, static fn (Wanted $one): bool => $one->token !== ''));
        try {
            $items = array_map(static fn (Wanted $one): Item => $one->item(), $wanted);
            try {
                $values = $this->loading->run($wanted, static fn (): array => $loader($items));
            } catch (\Throwable $thrown) {
                $this->abandon($wanted, $thrown);

                return;
            }
            $this->store($wanted, $items, $values, $unleased);
        } finally {
            // Only now: a hold that closes before its Fill is answered counts as a failed rebuild.
            $hold?->close();
        }
    }

    /** @param array<int, Wanted> $leased */
    private function hold(array $leased): ?Stream
    {
        if ($leased === []) {
            return null;
        }
        $request = new Rpc\HoldLeaseRequest(namespace: $this->gateway->options->namespace);
        foreach ($leased as $one) {
            $request->leases[] = new Rpc\Lease(key: $one->name, leaseToken: $one->token);
            $request->maxHoldMs = max($request->maxHoldMs, Values::milliseconds($one->policy->maxHold ?? 300));
        }
        try {
            $hold = $this->gateway->stream('holdLease', $request);
            $hold->next($this->gateway->options->timeout);

            return $hold;
        } catch (CorralException | StatusException $failure) {
            $this->gateway->options->log('warning', 'rebuilding with a lease that is not renewed', $one->key, $failure);

            return null;
        }
    }

    /** @param array<int, Wanted> $wanted */
    private function abandon(array $wanted, \Throwable $thrown): void
    {
        $failure = new Rpc\Failure(Text::line(get_debug_type($thrown) . ': ' . $thrown->getMessage()));
        foreach ($wanted as $one) {
            $isAnswer = $one->policy->isAnswer !== null && ($one->policy->isAnswer)($thrown);
            $isAnswer ? $this->release($one, self::PASS_SECONDS) : $this->release($one, 0, $failure);
            $one->loaderThrew = true;
            $one->outcome = $isAnswer ? $thrown : $one->reserve ?? $thrown;
            if ($one->outcome !== $thrown) {
                $this->gateway->options->log('error', 'the loader failed; serving a stale value', $one->key, $thrown);
            }
        }
    }

    /**
     * @param array<int, Wanted> $wanted
     * @param array<int, Item> $items
     * @param array<int, mixed> $values
     */
    private function store(array $wanted, array $items, array $values, Source $unleased): void
    {
        $fills = [];
        foreach ($wanted as $index => $one) {
            $decision = $items[$index]->decision();
            $value = $decision['found'] ? $values[$index] : null;
            $source = $one->token === '' ? $unleased : Source::Rebuilt;
            $one->outcome = new Result($value, $source, $decision['found'], tags: $decision['tags']);
            if ($one->token !== '') {
                $fills[$index] = $this->fillOrRelease($one, $decision);
            }
        }
        $fills = array_filter($fills);
        $answers = Batch::send($this->gateway, 'fill', $fills);
        $this->writer->wrote(array_column($fills, 'key'));
        foreach ($answers as $index => $answer) {
            $answer instanceof CorralException
                ? $this->notStored($wanted[$index], $answer)
                : $this->filled($wanted[$index], $fills[$index]->policy, $answer);
        }
    }

    /** @param array{policy: ?\Corral\Policy, pass: float, found: bool, tags: list<string>} $decision */
    private function fillOrRelease(Wanted $one, array $decision): ?Rpc\FillRequest
    {
        try {
            if ($decision['policy'] !== null) {
                return new Rpc\FillRequest(
                    namespace: $this->gateway->options->namespace,
                    key: $one->name,
                    leaseToken: $one->token,
                    value: $decision['found'] ? Values::encode($one->outcome->value, $decision['policy']) : '',
                    notFound: !$decision['found'],
                    policy: Values::lifetimes($decision['policy']),
                    tags: $decision['tags'],
                );
            }
        } catch (CodecException $failure) {
            $one->outcome = $failure;
        }
        $this->release($one, $decision['pass']);

        return null;
    }

    private function filled(Wanted $one, Rpc\Policy $lifetimes, Rpc\FillResponse $response): void
    {
        if ($response->result === Rpc\FillResult::STORED) {
            $one->outcome = new Result(...[
                ...(array) $one->outcome,
                'freshFor' => $response->freshForMs / 1e3,
                'staleFor' => $lifetimes->staleMs / 1e3,
                'staleIfErrorFor' => $lifetimes->staleIfErrorMs / 1e3,
                'version' => $response->version,
            ]);
        }
    }

    /** The caller keeps its value. Waiters should not queue up to meet the same refusal one by one. */
    private function notStored(Wanted $one, CorralException $failure): void
    {
        $level = $failure instanceof UnavailableException ? 'warning' : 'error';
        $this->gateway->options->log($level, 'the rebuilt value was not stored', $one->key, $failure);
        if ($failure instanceof InvalidArgumentException || $failure->getCode() === Status::RESOURCE_EXHAUSTED) {
            $this->release($one, self::PASS_SECONDS);
        }
    }

    private function release(Wanted $one, float $pass, ?Rpc\Failure $failure = null): void
    {
        if ($one->token === '') {
            return;
        }
        try {
            $this->gateway->call('releaseLease', new Rpc\ReleaseLeaseRequest(
                namespace: $this->gateway->options->namespace,
                key: $one->name,
                leaseToken: $one->token,
                failure: $failure,
                passMs: Values::milliseconds($pass),
            ), insist: true);
        } catch (CorralException $cause) {
            $this->gateway->options->log('warning', 'the lease was not released', $one->key, $cause);
        }
    }
}
