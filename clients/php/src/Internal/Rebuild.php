<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\CodecException;
use Corral\Exception\CorralException;
use Corral\Exception\UnavailableException;
use Corral\Item;
use Corral\Result;
use Corral\Rpc;
use Corral\Source;
use Corral\Transport\StatusException;
use Corral\Transport\Stream;

/**
 * Runs a loader once for some keys, and ends each lease among them with a Fill or a release.
 *
 * @internal
 * @phpstan-type Decision array{policy: ?\Corral\Policy, ttl: float, pass: float, found: bool, tags: list<string>}
 */
final class Rebuild
{
    private const PASS_SECONDS = 1.0;
    private const SPOILED = 'it was built from an invalidated value that could not be rebuilt';

    public function __construct(private readonly Gateway $gateway, private readonly Writer $writer)
    {
    }

    /**
     * @param array<int, Want> $wants at most a batch
     * @param \Closure(array<int, Item>): array<int, mixed> $loader
     * @param Source $unleased the source of the keys that have no lease
     */
    public function run(array $wants, \Closure $loader, Source $unleased): void
    {
        $hold = $this->hold(array_filter($wants, static fn (Want $want) => $want->leaseToken !== '' && !$want->passed));
        try {
            $items = array_map(static fn (Want $want): Item => $want->item(), $wants);
            $policies = array_column($wants, 'policy');
            $host = $this->gateway->host;
            $parts = new Parts($host->scope(), $policies, in_array(true, array_column($policies, 'requireFresh')));
            try {
                $values = Loading::run(static fn (): array => $loader($items), $parts, $host, $wants);
            } catch (\Throwable $thrown) {
                $this->abandon($wants, $items, $parts, $thrown);

                return;
            }
            $this->store($wants, $items, $values, $parts, $unleased);
        } finally {
            // The hold closes last: the server counts one that closes before its Fill is answered as a failed rebuild.
            $hold?->close();
        }
    }

    /** @param array<int, Want> $leased */
    private function hold(array $leased): ?Stream
    {
        if ($leased === []) {
            return null;
        }
        $request = new Rpc\HoldLeaseRequest(namespace: $this->gateway->options->namespace);
        foreach ($leased as $want) {
            $request->leases[] = new Rpc\Lease(key: $want->name, leaseToken: $want->leaseToken);
            $request->maxHoldMs = max($request->maxHoldMs, Values::milliseconds($want->policy->maxHold ?? 300));
        }
        try {
            return $this->gateway->hold($request);
        } catch (StatusException $failure) {
            $this->gateway->options->log(
                'warning',
                'rebuilding with a lease that is not renewed',
                $want->key,
                $failure,
            );

            return null;
        }
    }

    /**
     * @param array<int, Want> $wants
     * @param array<int, Item> $items
     */
    private function abandon(array $wants, array $items, Parts $parts, \Throwable $thrown): void
    {
        $failure = new Rpc\Failure(Text::line(get_debug_type($thrown) . ': ' . $thrown->getMessage()));
        foreach ($wants as $index => $want) {
            $isAnswer = $want->policy->isAnswer !== null && ($want->policy->isAnswer)($thrown);
            $isAnswer ? $this->release($want, self::PASS_SECONDS) : $this->release($want, 0, $failure);
            $want->loaderThrew = true;
            $want->outcome = $isAnswer ? $thrown : $want->reserve ?? $thrown;
            if ($want->outcome !== $thrown) {
                $this->gateway->options->log('error', 'the loader failed; serving a stale value', $want->key, $thrown);
            } elseif ($want->outer !== null) {
                $read = $parts->withoutValue($items[$index]->decision()['tags'], $want->policy);
                $want->outer->add($read, $this->gateway->host->scope());
            }
        }
    }

    /**
     * @param array<int, Want> $wants
     * @param array<int, Item> $items
     * @param array<int, mixed> $values
     */
    private function store(array $wants, array $items, array $values, Parts $parts, Source $unleased): void
    {
        $fills = [];
        foreach ($wants as $index => $want) {
            $fills[$index] = $this->conclude($want, $items[$index]->decision(), $values[$index], $parts, $unleased);
        }
        $fills = array_filter($fills);
        $answers = Batch::send($this->gateway, 'fill', $fills);
        $this->writer->wrote(array_column($fills, 'key'));
        foreach ($answers as $index => $answer) {
            $answer instanceof CorralException
                ? $this->notStored($wants[$index], $answer)
                : $this->filled($wants[$index], $fills[$index]->policy, $answer);
        }
    }

    /**
     * Gives the want its outcome. It returns the Fill that is to end its lease, or else releases that.
     *
     * @param Decision $decision
     */
    private function conclude(Want $want, array $decision, mixed $value, Parts $parts, Source $source): ?Rpc\FillRequest
    {
        // A part that is not found reads as null, which would be kept for all of this key's lifetime.
        $passedOn = $parts->notFound && $decision['found'] && $value === null && !$want->policy->lenient;
        $want->part = $whole = $passedOn
            ? $parts->withoutValue($decision['tags'], $want->policy)
            : $parts->whole($decision['tags'], $want->policy);
        $whole->notFound = $passedOn || !$decision['found'];
        $source = $whole->spoiled ? Source::Stale : ($want->leaseToken === '' ? $source : Source::Rebuilt);
        $want->outcome = new Result($whole->notFound ? null : $value, $source, !$whole->notFound, tags: $whole->tags);
        $fill = null;
        if ($whole->spoiled) {
            $this->release($want, 0, new Rpc\Failure(self::SPOILED));
        } elseif ($passedOn) {
            $this->release($want, self::PASS_SECONDS);
        } elseif ($want->leaseToken !== '') {
            $fill = $this->fillOrRelease($want, $decision);
        }
        $whole->provisionalUntil = min($whole->provisionalUntil, $want->settlesUntil);
        $whole->freshUntil = min($whole->freshUntil, $want->settlesUntil, Part::after($decision['ttl'] * 1e3));

        return $fill;
    }

    /** @param Decision $decision */
    private function fillOrRelease(Want $want, array $decision): ?Rpc\FillRequest
    {
        try {
            if ($decision['policy'] !== null) {
                return $want->part->limit(new Rpc\FillRequest(
                    namespace: $this->gateway->options->namespace,
                    key: $want->name,
                    leaseToken: $want->leaseToken,
                    value: $decision['found'] ? Values::encode($want->outcome->value, $decision['policy']) : '',
                    notFound: !$decision['found'],
                    policy: Values::lifetimes($decision['policy']),
                    tags: $decision['tags'],
                ), Part::now());
            }
        } catch (CodecException $failure) {
            $want->outcome = $failure;
        }
        $this->release($want, $decision['pass']);

        return null;
    }

    private function filled(Want $want, Rpc\Policy $lifetimes, Rpc\FillResponse $response): void
    {
        $want->part->provisionalUntil = min($want->part->provisionalUntil, Part::after($response->provisionalMs));
        $want->part->freshUntil = Part::after($response->freshForMs);
        if ($response->result === Rpc\FillResult::STORED) {
            $want->outcome = new Result(...[
                ...(array) $want->outcome,
                'freshFor' => $response->freshForMs / 1e3,
                'staleFor' => $lifetimes->staleMs / 1e3,
                'staleIfErrorFor' => $lifetimes->staleIfErrorMs / 1e3,
                'version' => $response->version,
            ]);
        }
    }

    /** The caller keeps its value. After a refusal the waiters pass, or each in turn would rebuild and be refused. */
    private function notStored(Want $want, CorralException $failure): void
    {
        $level = $failure instanceof UnavailableException ? 'warning' : 'error';
        $this->gateway->options->log($level, 'the rebuilt value was not stored', $want->key, $failure);
        if ($want->minFreshMs === PHP_INT_MAX) {
            // A forced refresh is a write: the value that it was to replace is still fresh.
            $this->writer->dropRefused([$want->key => $failure]);
        }
        if (Writer::refusedValue($failure)) {
            $this->release($want, self::PASS_SECONDS);
        }
    }

    private function release(Want $want, float $pass, ?Rpc\Failure $failure = null): void
    {
        if ($want->leaseToken === '') {
            return;
        }
        try {
            $this->gateway->call('releaseLease', new Rpc\ReleaseLeaseRequest(
                namespace: $this->gateway->options->namespace,
                key: $want->name,
                leaseToken: $want->leaseToken,
                failure: $failure,
                passMs: Values::milliseconds($pass),
            ), insist: true);
        } catch (CorralException $cause) {
            $this->gateway->options->log('warning', 'the lease was not released', $want->key, $cause);
        }
    }
}
