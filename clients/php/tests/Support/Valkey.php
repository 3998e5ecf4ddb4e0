<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

/** A real valkey-server, from PATH, that ends with this object. It keeps nothing on disk. */
final class Valkey
{
    public readonly int $port;

    /** For `corral serve --valkey`. */
    public readonly string $url;
    public Process $process;

    /** @param list<string> $options */
    private function __construct(private readonly array $options)
    {
        $this->port = (int) explode(':', Ports::unused())[1];
        $this->url = "redis://127.0.0.1:$this->port";
        $this->launch();
    }

    /** @param list<string> $options such as ['--maxmemory', '10mb'] */
    public static function start(array $options = []): self
    {
        return new self($options);
    }

    public function stop(): void
    {
        $this->process->kill();
    }

    /** Starts it again, empty, on the same port. */
    public function restart(): void
    {
        $this->stop();
        $this->launch();
    }

    /** Runs a command through valkey-cli. */
    public function command(string ...$words): string
    {
        return rtrim((new Process(['valkey-cli', '-p', (string) $this->port, ...$words]))->output());
    }

    private function launch(): void
    {
        $process = new Process(
            ['valkey-server', '--bind', '127.0.0.1', '--port', (string) $this->port, '--save', '', ...$this->options],
        );
        $process->await('readiness', static fn (): bool => str_contains($process->stdout(), 'Ready to accept'));
        $this->process = $process;
    }
}
