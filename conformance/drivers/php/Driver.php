<?php

declare(strict_types=1);

namespace Corral\Conformance;

use Corral\Client;
use Corral\Codec;
use Corral\Exception\BusyException;
use Corral\Exception\FailingException;
use Corral\Exception\InDoubtException;
use Corral\Exception\UnavailableException;
use Corral\Item;
use Corral\Options;
use Corral\Policy;
use Corral\Result;

/** Turns the runner's lines, which the README of the conformance directory describes, into calls of the client. */
final class Driver
{
    private ?Client $client = null;
    private \stdClass $settings;
    private int $listener = 0;

    /**
     * The last command's "done" line. It is held back until the deferred refresh has its lease or has ended, so
     * that the runner sees what it would see of a client that refreshes in the background.
     *
     * @var array<string, mixed>|null
     */
    private ?array $done = null;

    public function serve(): never
    {
        while (true) {
            $this->obey($this->read());
            $this->client?->runDeferred();
            $this->sayDone();
        }
    }

    private function obey(\stdClass $command): void
    {
        try {
            $done = empty($command->apart) ? $this->run($command) : $this->client->apart(fn () => $this->run($command));
        } catch (\Exception $failure) {
            $done = ['error' => self::kind($failure), 'message' => $failure->getMessage()];
        }
        $this->done = ['event' => 'done', ...$done];
    }

    /** @return array{results: object, direct?: int} */
    private function run(\stdClass $command): array
    {
        if ($command->op === 'fetch' || $command->op === 'get') {
            $client = empty($command->namespace) ? $this->client : $this->clientFor($command->namespace, false);
            $fetched = $command->op === 'get' ? $client->peekMany($command->keys) : $this->fetch($client, $command);
            $results = array_map(static fn (Result $got): array => [
                'value' => $got->value,
                'source' => $got->source->value,
                'stored' => $got->version !== 0,
                'tags' => $got->tags,
            ], array_filter($fetched, static fn (Result $got): bool => $got->found));

            return ['results' => (object) $results, 'direct' => count(array_filter(array_column($fetched, 'direct')))];
        }
        match ($command->op) {
            'connect' => $this->connect($command),
            'put' => $this->client->putMany((array) $command->values),
            'increment' => $this->client->increment($command->keys[0]),
            'invalidate' => $this->client->invalidate($command->keys, $command->tags, $command->soft),
        };

        return ['results' => (object) []];
    }

    private function connect(\stdClass $command): void
    {
        $this->settings = $command;
        $this->client = $this->clientFor($command->namespace, $command->l1_ms > 0);
        if ($command->l1_ms > 0) {
            $this->startListener();
        }
    }

    private function clientFor(string $namespace, bool $l1): Client
    {
        $command = $this->settings;

        return Client::connect($command->addresses, new Options(
            // The first release has no such argument.
            ...(empty($command->valkey) ? [] : ['valkey' => $command->valkey]),
            namespace: $namespace,
            timeout: $command->timeout_ms / 1e3,
            stateDirectory: $command->directory,
            policies: ['' => new Policy(
                ttl: $command->ttl_ms / 1e3,
                stale: $command->stale_ms / 1e3,
                staleIfError: $command->stale_if_error_ms / 1e3,
                jitter: 0,
                beta: $command->beta,
                maxWaiters: $command->max_waiters,
                pool: $command->pool,
                poolLimit: $command->pool_limit ?: null,
                l1: $l1,
                l1Lifetime: $command->l1_ms / 1e3,
                codec: Codec::json(),
                compress: $command->compress,
            )],
        ));
    }

    private function startListener(): void
    {
        $this->listener = pcntl_fork();
        if ($this->listener === 0) {
            $this->client->listener()->run();
            exit;
        }
        while (!$this->client->l1IsOn()) {
            usleep(5000);
        }
    }

    /** @return array<string, Result<mixed>> */
    private function fetch(Client $client, \stdClass $command): array
    {
        $policy = new Policy(
            // The first release has no such argument.
            ...(empty($command->end_with_parts) ? [] : ['endWithParts' => true]),
            wait: $command->wait_ms / 1e3,
            requireFresh: $command->require_fresh,
        );
        $fallback = $command->fallback === '' ? null : static fn (): string => $command->fallback;
        if ($command->many) {
            return $client->fetchMany($command->keys, $policy, $this->load(...), $fallback);
        }
        $key = $command->keys[0];
        $loader = fn (Item $item): mixed => $this->load([$key], [$item])[$key] ?? $item->notFound();

        return [$key => $client->fetch($key, $policy, $loader, $fallback)];
    }

    /**
     * @param list<string> $keys
     * @param array<Item> $items
     * @return array<string, mixed>
     */
    private function load(array $keys, array $items): array
    {
        echo json_encode(['event' => 'loading', 'keys' => $keys]), "\n";
        $this->sayDone();
        while (($answer = $this->read())->op !== 'loaded') {
            $this->obey($answer);
            $this->sayDone();
        }
        if ($answer->error !== '') {
            throw new \DomainException($answer->error);
        }
        foreach ($items as $item) {
            $item->tag(...$answer->tags);
            if ($answer->do_not_store) {
                $item->doNotStore();
            }
        }

        return (array) $answer->values;
    }

    private function sayDone(): void
    {
        if ($this->done !== null) {
            echo json_encode($this->done, JSON_THROW_ON_ERROR), "\n";
            $this->done = null;
        }
    }

    private function read(): \stdClass
    {
        $line = fgets(STDIN);
        if ($line === false) {
            if ($this->listener > 0) {
                posix_kill($this->listener, SIGKILL);
            }
            exit;
        }

        return json_decode($line, flags: JSON_THROW_ON_ERROR);
    }

    private static function kind(\Exception $failure): string
    {
        return match ($failure::class) {
            BusyException::class => 'busy',
            FailingException::class => 'failing',
            UnavailableException::class => 'unavailable',
            InDoubtException::class => 'in-doubt',
            \DomainException::class => 'loader',
            default => 'other',
        };
    }
}
