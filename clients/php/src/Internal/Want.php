<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\BusyException;
use Corral\Exception\InvalidArgumentException;
use Corral\Exception\RetryLaterException;
use Corral\Item;
use Corral\Policy;
use Corral\Result;
use Corral\Rpc\AcquireLeaseRequest;
use Corral\Rpc\Entry;

/**
 * One key within one fetch, with its progress.
 *
 * @internal
 */
final class Want
{
    /** The key as it is sent. */
    public readonly string $name;

    /** @var Result<mixed>|\Throwable|null how the fetch ended */
    public Result|\Throwable|null $outcome = null;

    /** @var Result<mixed>|null what may be served in place of an error */
    public ?Result $reserve = null;

    /** The loader threw, so the caller's fallback must not hide the exception. */
    public bool $loaderThrew = false;

    public string $leaseToken = '';

    /** The token came with a pass: it can be filled, but not held. */
    public bool $passed = false;

    /** It was refused, and is now going to load whatever the server says. */
    public bool $insists = false;

    /** That of the first answer that had one. It makes all the want's calls one wait, which bounds its rebuilds. */
    public string $waitToken = '';

    public int $minFreshMs = 0;

    /** @var list<int> versions that did not decode */
    public array $rejected = [];

    /** No stale value is an answer, though the reserve is still served in place of an error. */
    public bool $freshOnly = false;

    /** The parts of the loader that asked for it, if it is to be one of them. */
    public ?Parts $outer = null;

    /** Describes the last value that was read or loaded for it, which is its outcome or its reserve. */
    public ?Part $part = null;

    /** Until when a value that it loads with a pass is provisional. */
    public float $settlesUntil = INF;

    private readonly int $startedAt;

    public function __construct(public readonly string $key, public readonly Policy $policy)
    {
        $this->startedAt = hrtime(true);
        $this->name = Text::name($key);
        Values::ttl($policy);
        if (($policy->pool ?? '') !== '' && $policy->poolLimit === null) {
            throw new InvalidArgumentException('pool ' . Text::quote($policy->pool) . ' needs a poolLimit');
        }
    }

    /** One whose value goes to the code that is running, and so is a part if that is a loader. */
    public static function ofCaller(string $key, Policy $policy): self
    {
        $outer = Loading::parts();
        $want = new self($key, $outer?->policyOfPart($policy) ?? $policy);
        $want->outer = $outer;

        return $want;
    }

    /** Seconds that the fetch may still wait, leaving the request time to answer. */
    public function patience(): float
    {
        $limit = (int) ini_get('max_execution_time');
        $wait = min($this->policy->wait ?? 30, $limit > 0 ? 0.8 * $limit : INF);

        return max(0, $wait - (hrtime(true) - $this->startedAt) / 1e9);
    }

    public function request(string $namespace, int $waitMs, bool $nested): AcquireLeaseRequest
    {
        $pool = $nested || $this->insists ? '' : $this->policy->pool ?? '';

        return new AcquireLeaseRequest(
            namespace: $namespace,
            key: $this->name,
            waitMs: $waitMs,
            // The early-refresh draw was made when the entry was read.
            beta: 0.0,
            minFreshMs: $this->minFreshMs,
            requireFresh: $this->policy->requireFresh || $this->freshOnly,
            rejectVersion: (int) end($this->rejected),
            requestId: bin2hex(random_bytes(16)),
            pool: $pool,
            poolLimit: $pool === '' ? 0 : $this->policy->poolLimit,
            maxWaiters: $this->policy->maxWaiters ?? 0,
            waitToken: $this->waitToken,
            fillPasses: $this->policy->lenient || $this->insists,
            insist: $this->insists,
        );
    }

    /** Whether its caller is to get this exception. If not, the caller loads for itself. */
    public function accepts(RetryLaterException $refusal): bool
    {
        $policy = $this->policy;
        // Whoever sets one of these limits wants callers turned away at it.
        $limited = $policy->wait !== null || $policy->maxWaiters > 0 || ($policy->pool ?? '') !== '';

        return $policy->retryLater ?? (!$policy->lenient || ($limited && $refusal instanceof BusyException));
    }

    /**
     * Takes note of what the server has. Returns whether that is only a spare for the loader that asked.
     *
     * @param Result<mixed>|null $result the entry, if there is one and it decodes
     */
    public function saw(?Entry $entry, ?Result $result, Host $host): bool
    {
        $spare = $result !== null && $this->outer?->takes($entry, $host->scope()) === false;
        $this->freshOnly = $this->freshOnly || $spare;
        $this->part = $result === null || $this->outer === null ? $this->part : Part::of($entry);
        // A server shows no stale entry to a caller that requires a fresh one, so the spare is kept.
        $reserve = $result ?? ($this->freshOnly ? $this->reserve : null);
        $this->reserve = $this->policy->requireFresh || $this->minFreshMs > 0 ? null : $reserve;

        return $spare;
    }

    public function item(): Item
    {
        return new Item($this->key, $this->policy);
    }

    public function fail(\Throwable $failure): void
    {
        $this->outcome = $this->reserve ?? $failure;
    }
}
