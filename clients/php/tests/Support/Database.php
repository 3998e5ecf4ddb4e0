<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

/** An empty database on a real PostgreSQL or MariaDB, which this process's tests share and which ends with it. */
final class Database
{
    /** @var array<string, array{int, Process, Scratch}> by driver: the port, and what keeps the server */
    private static array $servers = [];

    public readonly int $port;
    public readonly string $name;

    /** For `corral outbox --database` and `corral serve --outbox`. */
    public readonly string $url;

    private readonly \PDO $pdo;

    /** @param 'pgsql'|'mysql' $driver */
    public function __construct(public readonly string $driver)
    {
        [$this->port] = self::$servers[$driver] ??= self::start($driver);
        $this->name = 'app' . bin2hex(random_bytes(4));
        $this->url = "$driver://root@127.0.0.1:$this->port/$this->name";
        self::open($driver, $this->port, $driver === 'pgsql' ? 'postgres' : '')->exec("CREATE DATABASE $this->name");
        $this->pdo = $this->connect();
    }

    public static function withOutbox(string $driver): self
    {
        $database = new self($driver);
        $database->outbox('install');

        return $database;
    }

    public function connect(): \PDO
    {
        return self::open($this->driver, $this->port, $this->name);
    }

    /** Runs `corral outbox`, and returns what it printed. */
    public function outbox(string ...$arguments): string
    {
        return (new Process([getenv('CORRAL_BIN'), 'outbox', ...$arguments, '--database', $this->url]))->output();
    }

    public function run(string $statement): void
    {
        $this->pdo->exec($statement);
    }

    /** @return list<string> the committed rows, each "KIND NAME" */
    public function rows(string $where = 'true'): array
    {
        return $this->pdo->query("SELECT concat(kind, ' ', name) FROM corral_outbox WHERE $where ORDER BY id")
            ->fetchAll(\PDO::FETCH_COLUMN);
    }

    public function awaitRelay(): void
    {
        Wait::until('an empty outbox', fn (): bool => $this->rows() === []);
    }

    private static function open(string $driver, int $port, string $name): \PDO
    {
        return new \PDO("$driver:host=127.0.0.1;port=$port;dbname=$name", 'root');
    }

    /** @return array{int, Process, Scratch} */
    private static function start(string $driver): array
    {
        [$files, $port] = [new Scratch(), (int) explode(':', Ports::unused())[1]];
        chmod($files->path, 0777);
        $commands = $driver === 'pgsql' ? self::postgres($files->path, $port) : self::mariadb($files->path, $port);
        // Neither runs as root. SIGQUIT ends both at once, whoever is connected, if this process is killed.
        $user = fileowner($files->path) === 0 ? ['--reuid=nobody', '--regid=nogroup', '--clear-groups'] : [];
        $run = static fn (array $command): Process
            => new Process(['setpriv', ...$user, '--pdeathsig=QUIT', ...$command], directory: $files->path);
        $run($commands[0])->output(120);
        $server = $run($commands[1]);
        $ready = '/ready (to accept|for) connections/';
        $server->await('readiness', static fn (): bool => preg_match($ready, $server->stderr()) === 1);
        register_shutdown_function(static function () use ($server, $driver): void {
            if ($server->startedHere()) {
                $server->signal($driver === 'pgsql' ? SIGQUIT : SIGKILL);
                $server->wait();
            }
        });

        return [$port, $server, $files];
    }

    /** @return array{list<string>, list<string>} the commands that make the data directory and serve it */
    private static function postgres(string $path, int $port): array
    {
        $bin = max(glob('/usr/lib/postgresql/*/bin') ?: throw new \RuntimeException('run make test-deps'));

        return [
            ["$bin/initdb", "$path/data", '--username=root', '--auth=trust', '--no-sync', '--no-locale', '-E', 'UTF8'],
            ["$bin/postgres", '-D', "$path/data", '-h', '127.0.0.1', '-p', "$port", '-k', '', '-F'],
        ];
    }

    /** @return array{list<string>, list<string>} */
    private static function mariadb(string $path, int $port): array
    {
        $options = [
            '--no-defaults', "--datadir=$path/data", "--tmpdir=$path", '--innodb-log-file-size=16M', '--debug-no-sync',
            '--innodb-flush-method=nosync', '--innodb-use-native-aio=0', '--character-set-server=utf8mb4',
        ];

        return [
            ['mariadb-install-db', ...$options, '--skip-test-db', '--auth-root-authentication-method=normal'],
            ['mariadbd', ...$options, '--bind-address=127.0.0.1', "--port=$port", "--socket=$path/socket"],
        ];
    }
}
