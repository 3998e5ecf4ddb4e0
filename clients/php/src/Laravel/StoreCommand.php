<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Exception\InvalidArgumentException;
use Corral\Internal\Text;
use Illuminate\Console\Command;
use Symfony\Component\Console\Output\OutputInterface;

/**
 * An Artisan command that works on the store named by --store.
 *
 * @internal
 */
abstract class StoreCommand extends Command
{
    protected function cache(): CorralRepository
    {
        $name = $this->option('store') ?? $this->laravel['cache']->getDefaultDriver();
        $cache = $this->laravel['cache']->store($name);

        return $cache instanceof CorralRepository ? $cache : throw new InvalidArgumentException(
            'the cache store ' . Text::quote($name) . ' does not use the corral driver; name one with --store',
        );
    }

    /** Keys and servers' messages are not console markup. */
    protected function say(string $news): void
    {
        $this->output->writeln($news, OutputInterface::OUTPUT_RAW);
    }
}
