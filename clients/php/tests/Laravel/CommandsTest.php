<?php

declare(strict_types=1);

namespace Corral\Tests\Laravel;

use Corral\Source;
use Corral\Tests\Support\Process;
use Corral\Tests\Support\Wait;
use Illuminate\Support\Facades\Cache;

final class CommandsTest extends LaravelTestCase
{
    public function testWarmRebuildsOnlyAKeyThatIsNearItsEnd(): void
    {
        $warm = fn (string ...$options): string
            => $this->artisan('corral:warm', '<info>k', Job::class, '--ttl=600', '--tag=a', ...$options)->output();

        self::assertSame("\"<info>k\" was rebuilt\n", $warm());
        self::assertStringContainsString('is warm', $warm());
        self::assertStringContainsString('was rebuilt', $warm('--min-fresh=600', '--stale=50'));
        self::assertSame('warmed', Cache::tags('a')->remember('<info>k', 600, self::unused()));
        self::assertSame(50.0, $this->client()->peek(Cache::tags('a')->taggedItemKey('<info>k'))->staleFor);
    }

    /**
     * @testWith ["@__invoke", [], "--ttl needs a whole number"]
     *           ["", ["--ttl=5m"], "--ttl needs a whole number"]
     *           ["@nope", ["--ttl=60"], "has no public method"]
     *           ["Nope", ["--ttl=60"], "does not exist"]
     *           ["", ["--ttl=60", "--store=file"], "does not use the corral driver"]
     * @param list<string> $options
     */
    public function testWarmSaysWhatIsWrong(string $method, array $options, string $message): void
    {
        $command = $this->artisan('corral:warm', 'k', Job::class . $method, ...$options);

        self::assertSame(1, $command->wait());
        self::assertStringContainsString($message, $this->log());
    }

    /** @group system-php */
    public function testListenTurnsL1OnForThePrefixesThatAskForIt(): void
    {
        $this->boot(['prefix' => 'shop-', 'policies' => ['home:' => ['l1' => true]]]);
        $listener = $this->artisan('corral:listen');
        self::assertStringContainsString('L1 is on', $listener->readLine());
        $reader = $this->worker('
            while (fgets(STDIN)) {
                $value = Cache::remember("home:k", 600, fn () => "loaded");
                echo $value, " ", Cache::getStore()->client()->peek("shop-home:k")?->source->value, "\n";
            }
        ');
        $read = static fn (string $expected): \Closure => static function () use ($reader, $expected): bool {
            $reader->writeLine();

            return $reader->readLine() === "$expected " . Source::L1->value;
        };

        Wait::until('a copy', $read('loaded'));
        Cache::put('home:k', 'changed', 600);
        Wait::until('a new copy', $read('changed'));

        $listener->signal(SIGTERM);
        self::assertSame(0, $listener->wait());
    }

    private function artisan(string ...$arguments): Process
    {
        return $this->worker('exit($app[Illuminate\Contracts\Console\Kernel::class]->handle(
            new Symfony\Component\Console\Input\ArgvInput(' . var_export(['artisan', ...$arguments], true) . '),
            new Symfony\Component\Console\Output\ConsoleOutput(),
        ));');
    }
}
