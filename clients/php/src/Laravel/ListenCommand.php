<?php

declare(strict_types=1);

namespace Corral\Laravel;

/** @internal */
final class ListenCommand extends StoreCommand
{
    /** @var string */
    protected $signature = 'corral:listen {--store= : The cache store, if it is not the default one}';

    /** @var string */
    protected $description = 'Keep L1 on for this host; run it as the user that the workers run as';

    public function handle(): int
    {
        $listener = $this->cache()->getStore()->client()->listener();
        if (function_exists('pcntl_async_signals')) {
            pcntl_async_signals(true);
            pcntl_signal(SIGTERM, static fn () => $listener->stop());
            pcntl_signal(SIGINT, static fn () => $listener->stop());
        }
        $listener->run($this->say(...));

        return self::SUCCESS;
    }
}
