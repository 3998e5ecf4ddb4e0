<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\CorralException;
use Corral\Exception\InDoubtException;
use Corral\Exception\InvalidArgumentException;
use Corral\Exception\RefusedException;
use Corral\Exception\UnavailableException;
use Corral\Options;
use Corral\Rpc\CacheServiceStub;
use Corral\Rpc\DirectReadServiceStub;
use Corral\Rpc\HoldLeaseRequest;
use Corral\Rpc\IncrementRequest;
use Corral\Rpc\Scope;
use Corral\Rpc\VouchRequest;
use Corral\Rpc\VouchResponse;
use Corral\Transport\Channel;
use Corral\Transport\Settings;
use Corral\Transport\Socket;
use Corral\Transport\Status;
use Corral\Transport\StatusException;
use Corral\Transport\Stream;

/**
 * Makes calls: deadlines, retries, the breaker, trace context and typed exceptions.
 *
 * @internal
 */
final class Gateway
{
    /** A key remembers a request id for 30 s, so no attempt of an increment may outlast that. */
    private const MAX_INCREMENT_SECONDS = 25.0;
    private const SECOND = 1_000_000_000;

    public readonly Channel $channel;

    private readonly CacheServiceStub $stub;
    private readonly Breaker $breaker;
    private readonly ?Names $names;

    /** Until when a call gets few attempts, because one has just failed all of its own. */
    private int $hopelessUntil = 0;

    /** Until when failures of single keys are not logged. */
    private int $quietUntil = 0;

    /** @param float|null $timeout for vouch(), which has less time than other calls */
    public function __construct(public readonly Host $host, public readonly Options $options, ?float $timeout = null)
    {
        try {
            $settings = new Settings(
                $host->addresses,
                $options->token?->getValue(),
                $options->tls,
                // A silent server must leave time for another, even behind a lone address.
                ($timeout ?? $options->timeout) / 3,
                $options->clientName,
            );
        } catch (StatusException $failure) {
            throw new InvalidArgumentException($failure->getMessage());
        }
        $named = \preg_grep('/^(?!unix:|\[|[\d.]+:)/', $settings->addresses);
        if ($named !== []) {
            Preload::names();
        }
        $this->names = $named === [] ? null : new Names($host, $options, $settings->addresses, $named);
        $this->channel = new Channel($settings);
        $this->stub = new CacheServiceStub($this->channel);
        $this->breaker = new Breaker($host, $options->timeout);
    }

    /**
     * Every request is safe to repeat: by its nature, or by its request id.
     *
     * @param string $method of the stub
     * @param float $extra seconds that the call may need beyond the timeout, to wait or to carry bytes
     * @param bool $insist for a write: try even though another process has opened the breaker
     * @throws CorralException
     */
    public function call(string $method, object $request, float $extra = 0.0, bool $insist = false): object
    {
        if (!$this->breaker->allows($insist)) {
            throw new UnavailableException('Corral is unavailable: a recent call failed, so this one was not sent');
        }
        $this->names?->update($this->channel, false);
        $startedAt = \hrtime(true);
        $left = $this->options->timeout + $extra;
        $left = $allowed = $method === 'increment' ? \min($left, self::MAX_INCREMENT_SECONDS) : $left;
        $report = $this->fallbacks($method);
        for ($retries = null;;) {
            try {
                $response = $this->stub->$method($request, $left, $this->metadata($report));
                $report?->delivered();
                $report = null;
                if (isset($response->results)) {
                    $this->refuseIfAllFailed($response->results);
                }
                $this->breaker->succeeded();

                return $response;
            } catch (StatusException $failure) {
                $retries ??= $this->retries();
                $deadline = $startedAt / 1e9 + $allowed;
                if (!$retries->allowAfter($failure, $deadline - Socket::now(), $this->channel->knowsSeveral())) {
                    throw $this->giveUp($retries->cause, $startedAt, $insist);
                }
                $this->names?->update($this->channel, true);
                $left = $deadline - Socket::now();
                if ($request instanceof IncrementRequest && $failure->maybeSent) {
                    $request->retry = true;
                }
            }
        }
    }

    /**
     * Opens a hold and waits for its first message. Its connection is new, so a balancer may give it a bad server.
     *
     * @throws StatusException
     */
    public function hold(HoldLeaseRequest $request): Stream
    {
        $deadline = Socket::now() + $this->options->timeout;
        for ($retries = null;;) {
            try {
                $hold = $this->stub->holdLease($request, $deadline - Socket::now(), $this->metadata());
                $hold->next($deadline - Socket::now());

                return $hold;
            } catch (StatusException $failure) {
                $retries ??= $this->retries();
                if (!$retries->allowAfter($failure, $deadline - Socket::now(), $this->channel->knowsSeveral())) {
                    throw $retries->cause;
                }
                $this->channel->moveOn();
            }
        }
    }

    /** @throws CorralException */
    public function stream(string $method, object $request): Stream
    {
        $this->names?->update($this->channel, false);
        try {
            return $this->stub->$method($request, $this->options->timeout, $this->metadata());
        } catch (StatusException $failure) {
            throw self::exception($failure->getCode(), $failure->getMessage(), $failure);
        }
    }

    /**
     * One attempt, whatever the breaker says.
     *
     * @throws StatusException
     */
    public function vouch(VouchRequest $report, float $seconds, bool $afterFailure): VouchResponse
    {
        $this->names?->update($this->channel, $afterFailure);

        return (new DirectReadServiceStub($this->channel))->vouch($report, $seconds);
    }

    public static function exception(int $code, string $message, ?\Throwable $cause = null): CorralException
    {
        $message = Text::line($message);

        return match ($code) {
            Status::INVALID_ARGUMENT => new InvalidArgumentException($message, $code, $cause),
            Status::UNAUTHENTICATED, Status::PERMISSION_DENIED, Status::FAILED_PRECONDITION, Status::OUT_OF_RANGE
                => new RefusedException("Corral refused the call: $message", $code, $cause),
            Status::ABORTED => new InDoubtException("the write may or may not have applied: $message", $code, $cause),
            default => new UnavailableException("Corral is unavailable: $message", $code, $cause),
        };
    }

    /**
     * A server that has lost its store or is overloaded answers a batch with OK, and an error for each item. That is
     * taken as a failure of the whole call, so that another server is tried and the breaker hears of it.
     *
     * @param list<object> $results
     * @throws StatusException
     */
    private function refuseIfAllFailed(array $results): void
    {
        foreach ($results as $result) {
            $error = $result->error;
            $ofServer = $error?->code === Status::UNAVAILABLE
                ? $error->scope !== Scope::KEY
                : $error !== null && $error->scope === Scope::SERVER;
            if (!$ofServer) {
                return;
            }
        }
        $failure = isset($error)
            ? new StatusException($error->message, $error->code, scope: $error->scope)
            : new StatusException('the reply has no items', Status::UNAVAILABLE);
        $this->channel->leaveServerAfter($failure);

        throw $failure;
    }

    private function retries(): Retries
    {
        return new Retries($this->options->timeout, !$this->breaker->wasOpen && \hrtime(true) >= $this->hopelessUntil);
    }

    private function giveUp(StatusException $failure, int $startedAt, bool $isWrite): CorralException
    {
        $exception = self::exception($failure->getCode(), $failure->getMessage(), $failure);
        if (!$exception instanceof UnavailableException) {
            $this->breaker->succeeded();

            return $exception;
        }
        if ($failure->scope === Scope::KEY) {
            $this->breaker->succeeded();
            // No breaker thins these out, and a lost shard fails a large share of all calls.
            if (\hrtime(true) < $this->quietUntil) {
                return $exception;
            }
            $this->quietUntil = \hrtime(true) + self::SECOND;
        } elseif ($failure->getCode() !== Status::RESOURCE_EXHAUSTED) {
            // Overload is a quick answer, and leaves other calls working. So may a server that turns a write down,
            // for want of a replica say.
            $turnedDown = $isWrite && $failure->maybeSent && $failure->getCode() === Status::UNAVAILABLE;
            $this->breaker->failed($startedAt, forHost: !$turnedDown);
            $this->hopelessUntil = \hrtime(true) + self::SECOND;
        }
        $this->options->log('warning', 'a call failed', cause: $exception);

        return $exception;
    }

    /** A read looks for a report only just after an outage, so that a hit costs no more. */
    private function fallbacks(string $method): ?FallbackReport
    {
        $looks = $this->breaker->wasOpen || ($method !== 'getStale' && $method !== 'batchGetStale');

        return $looks && @\file_exists("{$this->host->prefix}.fallbacks") ? FallbackReport::take($this->host) : null;
    }

    /** @return array<string, string> */
    private function metadata(?FallbackReport $report = null): array
    {
        $source = $this->options->traceparent;
        $parent = $source === null ? \getenv('HTTP_TRACEPARENT') : $source();
        $valid = \is_string($parent) && \preg_match('/^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}$/D', $parent);
        $metadata = $valid ? ['traceparent' => $parent] : [];

        return $report === null ? $metadata : $metadata + ['corral-fallbacks' => (string) $report->loads];
    }
}
