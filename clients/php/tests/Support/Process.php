<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

/** A child process that ends with this object. Its output goes to files, so it never blocks on it. */
final class Process
{
    public readonly int $pid;

    private readonly Scratch $files;
    private readonly int $owner;
    private ?int $exitCode = null;
    private int $linesRead = 0;

    /** @var resource */
    private $handle;

    /** @var resource */
    private $stdin;

    /**
     * @param non-empty-list<string> $command
     * @param array<string, string> $environment added to the test's own
     */
    public function __construct(private readonly array $command, array $environment = [], ?string $directory = null)
    {
        $this->files = new Scratch();
        $this->owner = getmypid();
        $path = $this->files->path;
        $streams = [['pipe', 'r'], ['file', "$path/out", 'a'], ['file', "$path/err", 'a']];
        $environment += ['PATH' => getenv('PATH') . ':/usr/sbin'] + getenv();
        $this->handle = proc_open(['env', ...$command], $streams, $pipes, $directory, $environment);
        $this->stdin = $pipes[0];
        $this->pid = $this->poll()['pid'];
    }

    public function __destruct()
    {
        if ($this->startedHere()) {
            $this->stop();
        }
    }

    /**
     * Runs code in `php -n` with Corral's autoloader. The arguments start at $argv[1].
     *
     * @param list<string> $arguments
     * @param list<string> $options for PHP, such as ['-d', 'extension=sockets']
     */
    public static function php(string $code, array $arguments = [], array $options = []): self
    {
        $code = 'require ' . var_export(dirname(__DIR__, 2) . '/autoload.php', true) . "; $code";
        $options = ['-n', '-d', 'display_errors=stderr', ...$options];

        return new self([PHP_BINARY, ...$options, '-r', $code, '--', ...$arguments]);
    }

    /** False in a forked child of the test. */
    public function startedHere(): bool
    {
        return $this->owner === getmypid();
    }

    public function stdout(): string
    {
        return file_get_contents("{$this->files->path}/out");
    }

    public function stderr(): string
    {
        return file_get_contents("{$this->files->path}/err");
    }

    /** Waits for the next line of stdout. */
    public function readLine(): string
    {
        return $this->await('a line', function (): ?string {
            $lines = explode("\n", $this->stdout());

            return isset($lines[$this->linesRead + 1]) ? $lines[$this->linesRead++] : null;
        });
    }

    public function writeLine(string $line = ''): void
    {
        fwrite($this->stdin, "$line\n");
    }

    /** Like Wait::until(), but fails at once, with its output, if the process ends first. */
    public function await(string $what, callable $condition): mixed
    {
        return Wait::until("$what from {$this->command[0]}", function () use ($what, $condition): mixed {
            $running = $this->running();
            $result = $condition() ?? false;

            return $result !== false || $running ? $result : throw $this->failure("ended before $what");
        });
    }

    public function running(): bool
    {
        return $this->exitCode === null && $this->poll()['running'];
    }

    /** Waits for the end, and returns the exit code: -1 after a signal. */
    public function wait(float $seconds = Wait::SECONDS): int
    {
        Wait::until("{$this->command[0]} to end", fn (): bool => !$this->running(), $seconds);

        return $this->exitCode;
    }

    /** Waits for a successful end, and returns stdout. */
    public function output(float $seconds = Wait::SECONDS): string
    {
        return $this->wait($seconds) === 0 ? $this->stdout() : throw $this->failure("exited with $this->exitCode");
    }

    public function signal(int $signal): void
    {
        if ($this->running()) {
            proc_terminate($this->handle, $signal);
        }
    }

    /** Sends SIGTERM, and SIGKILL if that does not do. */
    public function stop(): void
    {
        $this->signal(SIGTERM);
        $this->signal(SIGCONT);
        try {
            $this->wait();
        } finally {
            $this->kill();
        }
    }

    public function kill(): void
    {
        $this->signal(SIGKILL);
        $this->wait();
    }

    /** @return array{pid: int, running: bool} */
    private function poll(): array
    {
        $status = proc_get_status($this->handle);
        if (!$status['running']) {
            $this->exitCode ??= $status['exitcode'];
        }

        return $status;
    }

    private function failure(string $what): \RuntimeException
    {
        return new \RuntimeException("{$this->command[0]} $what:\n{$this->stdout()}{$this->stderr()}");
    }
}
