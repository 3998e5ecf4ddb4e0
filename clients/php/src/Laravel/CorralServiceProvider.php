<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Exception\RetryLaterException;
use Corral\Internal\Deferred;
use Illuminate\Cache\CacheManager;
use Illuminate\Cache\RateLimiter;
use Illuminate\Contracts\Console\Kernel;
use Illuminate\Contracts\Container\Container;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Events\Dispatcher;
use Illuminate\Database\Events\QueryExecuted;
use Illuminate\Database\Events\StatementPrepared;
use Illuminate\Database\Events\TransactionBeginning;
use Illuminate\Database\Events\TransactionCommitted;
use Illuminate\Database\Events\TransactionRolledBack;
use Illuminate\Foundation\Console\AboutCommand;
use Illuminate\Foundation\Exceptions\Handler;
use Illuminate\Queue\Events\JobExceptionOccurred;
use Illuminate\Queue\Events\JobProcessed;
use Illuminate\Queue\Jobs\SyncJob;
use Illuminate\Support\ServiceProvider;
use Mockery\LegacyMockInterface;
use Symfony\Component\HttpKernel\Exception\ServiceUnavailableHttpException;

/** Adds the "corral" cache driver, and ties it to the ends of transactions, requests and jobs. */
final class CorralServiceProvider extends ServiceProvider
{
    private const CONFIG = __DIR__ . '/../../config/laravel.php';

    private Transactions $transactions;
    private bool $adapted = false;

    public function register(): void
    {
        $this->transactions = new Transactions();
        $config = $this->app['config'];
        if (!$config->has('cache.stores.corral')) {
            $config->set('cache.stores.corral', $config->get('corral', []) + require self::CONFIG);
        }
        // Not in boot(), since other providers use the cache in theirs.
        $this->callAfterResolving('cache', $this->adapt(...));
        $this->app->extend(RateLimiter::class, static fn (object $limiter, Container $app): object
            => $app['config']['cache.limiter'] === null ? Wrappers::limiter($limiter) : $limiter);
        $this->callAfterResolving(ExceptionHandler::class, self::renderRetryLater(...));
        $this->callAfterResolving('events', $this->listen(...));
    }

    public function boot(): void
    {
        $this->app->terminating(fn () => $this->finish());
        $this->callAfterResolving(Kernel::class, function (): void {
            $this->commands([InstallCommand::class, ListenCommand::class, WarmCommand::class]);
            $this->publishes([self::CONFIG => $this->app->configPath('corral.php')], 'corral-config');
            class_exists(AboutCommand::class) && AboutCommand::add('Corral', self::about(...));
        });
    }

    private function adapt(CacheManager $manager): void
    {
        $this->addDrivers($manager);
        if ($this->adapted) {
            return;
        }
        $this->adapted = true;
        // Tenancy packages replace the manager. So do tests, with a mock that expects no such calls.
        $this->app->rebinding('cache', function (Container $app, object $manager): void {
            $manager instanceof CacheManager && !$manager instanceof LegacyMockInterface && $this->addDrivers($manager);
        });
        foreach (method_exists($manager, 'memo') ? $this->app['config']['cache.stores'] : [] as $name => $store) {
            if (in_array($store['driver'] ?? null, ['corral', 'failover'], true)) {
                $adapt = static fn (object $memo, Container $app): object => Wrappers::memo("$name", $memo, $app);
                $this->app->extend("cache.__memoized:$name", $adapt);
            }
        }
    }

    private function addDrivers(CacheManager $manager): void
    {
        // extend() binds its closure to the manager.
        $create = $this->repository(...);
        $manager->extend('corral', fn (Container $app, array $config) => $create($manager, $app, $config));
        if (method_exists($manager, 'createFailoverDriver')) {
            $manager->extend('failover', fn ($app, $config) => Wrappers::failover($manager, $app, $config));
        }
    }

    /** @return array<string, string> */
    private static function about(): array
    {
        $config = config();
        $store = $config['cache.stores.' . $config['cache.default']];
        $store = ($store['driver'] ?? null) === 'corral' ? $store : $config['cache.stores.corral'];

        return [
            'Address' => implode(',', (array) ($store['address'] ?? Settings::ADDRESS)),
            'Namespace' => ($store['namespace'] ?? null) ?: 'default',
            'Lock store' => ($store['lock_store'] ?? null) ?: 'none',
            'Direct reads' => ($store['valkey'] ?? null) ? 'on' : 'off',
        ];
    }

    /** @param array<string, mixed> $config */
    private function repository(
        CacheManager $manager,
        Container $app,
        #[\SensitiveParameter] array $config,
    ): CorralRepository {
        $settings = new Settings($config, $app['config']);
        $store = new CorralStore(
            $settings->connect(...),
            new Keys($settings->prefix(), $settings->flag('prefix_tags') ?? false),
            new LockStore($manager, $settings->text('lock_store')),
            $this->transactions,
            $this->transactions->unfinished($settings->scope()),
            $settings->flag('throw') ?? false,
            $settings->outbox(),
        );
        $repository = new CorralRepository($store, ['store' => $config['store'] ?? null]);
        if (($settings->flag('events') ?? true) && $app->bound('events')) {
            $repository->setEventDispatcher($app['events']);
        }

        return $repository;
    }

    private function listen(Dispatcher $events): void
    {
        $events->listen(
            [TransactionBeginning::class, TransactionCommitted::class, TransactionRolledBack::class],
            $this->transactions->changedLevel(...),
        );
        $events->listen(
            [TransactionCommitted::class, TransactionRolledBack::class],
            function (object $event): void {
                if ($event instanceof TransactionRolledBack) {
                    $this->transactions->rolledBack();
                } elseif ($event->connection->transactionLevel() === 0) {
                    $this->transactions->committed();
                }
            },
        );
        // A query that fails is only ever prepared, and a statement that is no query is only ever executed.
        $events->listen(
            [StatementPrepared::class, QueryExecuted::class],
            fn (object $event) => $this->transactions->ranStatement($event->connection),
        );
        $events->listen([JobProcessed::class, JobExceptionOccurred::class], function (object $event): void {
            // A synchronous job is a part of its request.
            if (!$event->job instanceof SyncJob) {
                $this->finish();
            }
        });
        $events->listen('Laravel\Octane\Contracts\OperationTerminated', fn () => $this->finish());
    }

    /** Leaves nothing of a request or job for the next one. */
    private function finish(): void
    {
        // The work is done and answered, so a failure can only be reported.
        rescue($this->transactions->finish(...));
        // Until that class is loaded, no refresh has been queued.
        class_exists(Deferred::class, false) && Deferred::run();
    }

    private static function renderRetryLater(ExceptionHandler $handler): void
    {
        if (!$handler instanceof Handler) {
            return;
        }
        $handler->renderable(static function (\Throwable $thrown, mixed $request) use ($handler): mixed {
            // Blade wraps what a view throws.
            while ($thrown !== null && !$thrown instanceof RetryLaterException) {
                $thrown = $thrown instanceof \ErrorException ? $thrown->getPrevious() : null;
            }

            // The key and the origin's error are for the log, not for the visitor.
            return $thrown === null ? null : $handler->render(
                $request,
                new ServiceUnavailableHttpException(max(1, (int) ceil($thrown->retryAfter)), 'Service Unavailable'),
            );
        });
    }
}
