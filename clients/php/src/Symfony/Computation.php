<?php

declare(strict_types=1);

namespace Corral\Symfony;

use Corral\Client;
use Corral\Exception\CorralException;
use Corral\Exception\InvalidArgumentException;
use Corral\Exception\RecursionException;
use Corral\Exception\RetryLaterException;
use Corral\Exception\UnavailableException;
use Corral\Internal\Loading;
use Corral\Internal\Part;
use Corral\Internal\Parts;
use Corral\Item;
use Corral\Policy;
use Corral\Result;
use Corral\Source;
use Symfony\Component\Cache\CacheItem;
use Symfony\Component\HttpKernel\Exception\HttpExceptionInterface;
use Symfony\Component\Security\Core\Exception\AccessDeniedException;
use Symfony\Component\Security\Core\Exception\AuthenticationException;

/**
 * One call of CorralCache::get(), and the loader that it gives the client.
 *
 * @internal
 */
final class Computation
{
    /** What the callback is given. It is null until that starts, unless the present value was read first. */
    private ?CacheItem $item = null;
    private bool $started = false;
    private bool $save = true;
    private mixed $computed = null;

    /** Null until the callback has returned. */
    private ?int $computeMs = null;
    private ?Parts $parts = null;

    /**
     * @param string $name the key as it is stored
     * @param callable $callback
     */
    public function __construct(
        private readonly CorralCache $pool,
        private readonly Client $corral,
        private readonly string $key,
        private readonly string $name,
        private readonly mixed $callback,
    ) {
    }

    public function __invoke(Item $target): mixed
    {
        $this->started = true;
        $startedAt = \hrtime(true);
        $this->item ??= Items::create($this->key);
        $this->computed = $this->pool->compute($this->item, $this->callback, $target, $this->save);
        $this->parts = Loading::parts();
        $this->computeMs = (int) \ceil((\hrtime(true) - $startedAt) / 1e6);

        return $this->computed;
    }

    /**
     * @param mixed $read with $now, from Halves::hit(); false if nothing has been read
     * @param array<string, mixed>|null $metadata
     */
    public function value(?float $beta, int $now, mixed $read, ?array &$metadata): mixed
    {
        $metadata = [];
        try {
            $result = $beta === \INF
                ? $this->force()
                : $this->corral->halves()->miss($this->name, $now, $read, $this->policy($beta), $this);
            $value = $result->value;
            $metadata = Items::metadata($result);
        } catch (CorralException $failure) {
            $value = $this->recover($failure, $beta, $metadata);
        }
        // A ChainAdapter takes the lifetime of its own copy from here, even if Corral stored nothing.
        $lifetime = $this->parts === null ? \INF : \min(Items::lifetime($this->item) ?? \INF, $this->allowedByParts());
        if ($lifetime < Policy::FOREVER) {
            $metadata = Items::times($lifetime, $this->computeMs) + $metadata;
        }

        return $value;
    }

    /** The real ttl is set once the callback has run. */
    private function policy(?float $beta): Policy
    {
        return new Policy(
            ttl: Policy::FOREVER,
            beta: $beta === null ? null : \min($beta, 1000),
            isAnswer: $this->corral->options->policyFor($this->name)->isAnswer ?? self::isAnswer(...),
            lenient: true,
            // Symfony's own lock spares a failing origin that much.
            inTurn: true,
        );
    }

    /** @return Result<mixed> the value of this call's own callback, or of one that it waited for */
    private function force(): Result
    {
        $this->item = $this->corral->apart(fn () => $this->pool->getItem($this->key));
        $policy = $this->policy(null);
        try {
            $result = $this->corral->refresh($this->name, $policy, $this);
            if (!$this->started && $this->item->isHit()) {
                $result = $this->insist($result->version);
            }
        } catch (UnavailableException $outage) {
            $this->started && throw $outage;

            // Unlike refresh(), this loads within the host's limit. A direct read must not answer for it.
            return $this->corral->fetch($this->name, $policy->with(new Policy(requireFresh: true)), $this);
        }
        if ($this->save && (Items::lifetime($this->item) ?? \INF) < 0.001) {
            // The new value has expired already, and the old one must not stay in its place.
            $this->pool->deleteItem($this->key);
        }

        return $result;
    }

    /**
     * A server grants no lease for a fresh value while another caller rebuilds it, or while rebuilds are paused.
     *
     * @return Result<mixed>
     */
    private function insist(int $version): Result
    {
        $store = $this->corral->halves()->permit($this->name, $version, true);
        if ($store !== null) {
            return $store($this);
        }

        return new Result($this->aside(true), Source::Pass);
    }

    /** Runs the callback with no lease. */
    private function aside(bool $store): mixed
    {
        $halves = $this->corral->halves();
        $value = $halves->aside($this->name, function () use ($store): mixed {
            $value = $this(new Item($this->name));
            $store && $this->save && $this->pool->saveResult($this->name, $this->item->set($value));

            return $value;
        }, $parts);
        $lifetime = Items::lifetime($this->item) ?? \INF;
        $halves->used($halves->whole($this->name, $parts, $this->pool->tags($this->item), $lifetime));

        return $value;
    }

    /** The longest fresh time that what the callback read leaves its value, in seconds. */
    private function allowedByParts(): float
    {
        $whole = $this->corral->halves()->whole($this->name, $this->parts, $this->pool->tags($this->item), \INF);

        return $whole->spoiled ? 0 : (Part::left($whole->freshUntil) ?? \INF) / 1e3;
    }

    /**
     * Gives the caller a value unless the exception is the callback's own, or one that a policy asks for.
     *
     * @param array<string, mixed>|null $metadata
     */
    private function recover(CorralException $failure, ?float $beta, ?array &$metadata): mixed
    {
        if ($this->computeMs !== null) {
            $this->corral->options->log('error', 'the value was not stored', $this->key, $failure);
            $beta === \INF && $this->pool->deleteItem($this->key);

            return $this->computed;
        }
        if ($this->started || $failure instanceof RetryLaterException || $failure instanceof InvalidArgumentException) {
            throw $failure;
        }
        if (!$failure instanceof RecursionException) {
            $this->corral->options->log('error', 'the read counts as a miss', $this->key, $failure);
        } elseif ($beta !== \INF && ($item = $this->pool->getItem($this->key))->isHit()) {
            $metadata = $item->getMetadata();

            return $item->get();
        }

        return $this->aside(false);
    }

    private static function isAnswer(\Throwable $thrown): bool
    {
        return $thrown instanceof HttpExceptionInterface
            ? $thrown->getStatusCode() < 500
            : $thrown instanceof AccessDeniedException || $thrown instanceof AuthenticationException;
    }
}
