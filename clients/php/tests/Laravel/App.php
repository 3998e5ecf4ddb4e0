<?php

declare(strict_types=1);

namespace Corral\Tests\Laravel;

use Corral\Tests\Support\Frameworks;
use Illuminate\Contracts;
use Illuminate\Foundation;
use Illuminate\Foundation\Application;
use Illuminate\Foundation\Bootstrap;

/** A real Laravel application in a directory, which finds Corral as it does after `composer require`. */
final class App
{
    private const PROVIDERS = [
        \Illuminate\Bus\BusServiceProvider::class,
        \Illuminate\Cache\CacheServiceProvider::class,
        \Illuminate\Database\DatabaseServiceProvider::class,
        \Illuminate\Filesystem\FilesystemServiceProvider::class,
        \Illuminate\Foundation\Providers\FoundationServiceProvider::class,
        \Illuminate\Queue\QueueServiceProvider::class,
        \Illuminate\Redis\RedisServiceProvider::class,
        \Illuminate\Translation\TranslationServiceProvider::class,
        \Illuminate\View\ViewServiceProvider::class,
    ];

    /** @param array<string, array<string, mixed>> $config by file */
    public static function install(string $path, array $config): void
    {
        foreach (['config', 'bootstrap/cache', 'vendor/composer', 'storage/framework', 'views', 'app'] as $directory) {
            is_dir("$path/$directory") || mkdir("$path/$directory", recursive: true);
        }
        $package = file_get_contents(dirname(__DIR__, 4) . '/composer.json');
        file_put_contents("$path/vendor/composer/installed.json", "{\"packages\": [$package]}");
        file_put_contents("$path/composer.json", '{"autoload": {"psr-4": {"App\\\\": "app/"}}}');
        touch("$path/one.sqlite");
        touch("$path/two.sqlite");
        foreach (array_replace_recursive(self::defaults($path), $config) as $file => $values) {
            file_put_contents("$path/config/$file.php", '<?php return ' . var_export($values, true) . ';');
        }
    }

    /** It leaves PHP's error handlers alone. */
    public static function boot(string $path): Application
    {
        Frameworks::laravel();
        $app = new Application($path);
        $app->singleton(Contracts\Http\Kernel::class, Foundation\Http\Kernel::class);
        $app->singleton(Contracts\Console\Kernel::class, Foundation\Console\Kernel::class);
        $app->singleton(Contracts\Debug\ExceptionHandler::class, Foundation\Exceptions\Handler::class);
        $app->bootstrapWith([
            Bootstrap\LoadConfiguration::class,
            Bootstrap\RegisterFacades::class,
            Bootstrap\SetRequestForConsole::class,
            Bootstrap\RegisterProviders::class,
            Bootstrap\BootProviders::class,
        ]);

        return $app;
    }

    /** @return array<string, array<string, mixed>> */
    private static function defaults(string $path): array
    {
        return [
            'app' => [
                'name' => 'Shop', 'env' => 'production', 'debug' => false, 'url' => 'http://localhost',
                'locale' => 'en', 'fallback_locale' => 'en', 'providers' => self::PROVIDERS,
            ],
            'cache' => [
                'default' => 'corral',
                'prefix' => '',
                'stores' => ['file' => ['driver' => 'file', 'path' => "$path/storage/cache"]],
            ],
            'database' => [
                'default' => 'one',
                'connections' => [
                    'one' => ['driver' => 'sqlite', 'database' => "$path/one.sqlite"],
                    'two' => ['driver' => 'sqlite', 'database' => "$path/two.sqlite"],
                ],
            ],
            'logging' => ['default' => 'file', 'channels' => ['file' => ['driver' => 'single', 'path' => "$path/log"]]],
            'queue' => [
                'default' => 'database',
                'connections' => [
                    'sync' => ['driver' => 'sync'],
                    'database' => ['driver' => 'database', 'table' => 'jobs', 'queue' => 'default'],
                ],
            ],
            'view' => ['paths' => ["$path/views"], 'compiled' => "$path/storage/framework"],
        ];
    }
}
