<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Exception\InvalidArgumentException;
use Corral\Internal\Text;

/** @internal */
final class WarmCommand extends StoreCommand
{
    /** @var string */
    protected $signature = 'corral:warm
        {key : The key, as the application names it}
        {loader : An invokable class, or Class@method, that returns the value}
        {--ttl= : Seconds for which the value is fresh}
        {--stale= : Seconds for which it is then stale, if not as the key\'s policy says}
        {--min-fresh=90 : Rebuild when fewer seconds of fresh time are left}
        {--tag=* : The tags, in the order that the application gives them}
        {--store= : The cache store, if it is not the default one}';

    /** @var string */
    protected $description = 'Rebuild a key if its fresh time is about to end';

    public function handle(): int
    {
        $ttl = $this->seconds('ttl', 1);
        $tags = $this->option('tag');
        $cache = $tags === [] ? $this->cache() : $this->cache()->tags($tags);
        $rebuilt = $cache->keepWarm(
            $this->argument('key'),
            $this->option('stale') === null ? $ttl : [$ttl, $ttl + $this->seconds('stale', 0)],
            $this->loader(),
            $this->seconds('min-fresh', 0),
        );
        $this->say(Text::quote($this->argument('key')) . ($rebuilt ? ' was rebuilt' : ' is warm, or is being rebuilt'));

        return self::SUCCESS;
    }

    /** Checked before the lease is taken, so that a typing error starts no back-off for the application. */
    private function loader(): \Closure
    {
        [$class, $method] = preg_split('/@|::/', trim($this->argument('loader')), 2) + [1 => '__invoke'];
        $loader = [$this->laravel->make($class), $method];

        return is_callable($loader)
            ? fn (): mixed => $this->laravel->call($loader)
            : throw new InvalidArgumentException(Text::quote($class) . ' has no public method ' . Text::quote($method));
    }

    private function seconds(string $option, int $least): int
    {
        $rule = ['options' => ['min_range' => $least], 'flags' => FILTER_NULL_ON_FAILURE];

        return filter_var($this->option($option), FILTER_VALIDATE_INT, $rule)
            ?? throw new InvalidArgumentException("--$option needs a whole number of seconds, at least $least");
    }
}
