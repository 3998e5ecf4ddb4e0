<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

/** A real PHP-FPM pool with opcache and the machine's extensions, that ends with this object. */
final class Fpm
{
    public readonly Process $process;
    private readonly Scratch $files;

    /**
     * @param array<string, string> $ini
     * @param array<string, string> $environment
     */
    private function __construct(int $workers, array $ini, array $environment)
    {
        $this->files = new Scratch();
        $directory = $this->files->path;
        $config = $this->files->write('fpm.conf', <<<INI
            [global]
            error_log = $directory/log
            [test]
            listen = $directory/socket
            listen.backlog = 4096
            pm = static
            pm.max_children = $workers
            clear_env = no
            catch_workers_output = yes
            INI);
        $binary = getenv('PHP_FPM') ?: 'php-fpm' . PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION;
        $command = [$binary, '-F', '-R', '-y', $config];
        $ini += [
            'opcache.enable' => '1',
            'opcache.file_update_protection' => '0',
            'display_errors' => '1',
            'html_errors' => '0',
            'error_reporting' => '-1',
        ];
        foreach ($ini as $name => $value) {
            array_push($command, '-d', "$name=$value");
        }
        $this->process = new Process($command, $environment);
        $this->process->await('readiness', fn (): bool => str_contains($this->log(), 'ready to handle connections'));
    }

    /**
     * @param array<string, string> $ini php.ini settings
     * @param array<string, string> $environment
     */
    public static function start(int $workers = 1, array $ini = [], array $environment = []): self
    {
        return new self($workers, $ini, $environment);
    }

    /** Writes code, with Corral's autoloader before it, to a script, and returns its path. */
    public function script(string $code): string
    {
        $autoload = var_export(dirname(__DIR__, 2) . '/autoload.php', true);

        return $this->files->write(md5($code) . '.php', "<?php require $autoload;\n$code");
    }

    /**
     * Starts a request without waiting for it.
     *
     * @param array<string, scalar> $query the script's $_GET
     */
    public function send(string $script, array $query = []): FastCgiRequest
    {
        return new FastCgiRequest("unix://{$this->files->path}/socket", $script, $query);
    }

    /**
     * Returns the body of one request.
     *
     * @param array<string, scalar> $query
     */
    public function get(string $script, array $query = []): string
    {
        return $this->send($script, $query)->body();
    }

    /**
     * Sends many requests at once, and returns their bodies.
     *
     * @param array<string, scalar> $query
     * @return list<string>
     */
    public function getConcurrently(int $count, string $script, array $query = []): array
    {
        $requests = array_map(fn (): FastCgiRequest => $this->send($script, $query), range(1, $count));

        return array_map(static fn (FastCgiRequest $request): string => $request->body(), $requests);
    }

    public function log(): string
    {
        return is_file("{$this->files->path}/log") ? file_get_contents("{$this->files->path}/log") : '';
    }

    public function stop(): void
    {
        $this->process->stop();
    }
}
