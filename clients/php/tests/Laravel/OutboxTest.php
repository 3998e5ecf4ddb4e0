<?php

declare(strict_types=1);

namespace Corral\Tests\Laravel;

use Corral\Exception\InvalidArgumentException;
use Corral\Exception\UnavailableException;
use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Database;
use Corral\Tests\Support\Docs;
use Corral\Tests\Support\Process;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\DB;
use PHPUnit\Framework\Attributes\DataProvider;

/** @group system-php */
final class OutboxTest extends LaravelTestCase
{
    /** @return array<string, array{string}> */
    public static function drivers(): array
    {
        return ['PostgreSQL' => ['pgsql'], 'MariaDB' => ['mysql']];
    }

    /** @dataProvider drivers */
    #[DataProvider('drivers')]
    public function testAWorkerThatDiesAfterItsCommitStillInvalidates(string $driver): void
    {
        $database = Database::withOutbox($driver);
        $this->server = CorralServer::start(['--outbox', $database->url]);
        $this->bootOn(['main' => $database], ['prefix' => 'shop', 'prefix_tags' => true]);
        $worker = $this->worker(<<<'PHP'
            DB::beginTransaction();
            Cache::forget('é');
            Cache::tags('a')->forget('k');
            Cache::tags('b')->flush();
            echo "forgotten\n";
            fgets(STDIN);
            DB::getPdo()->commit();
            echo "committed\n";
            fgets(STDIN);
            PHP);
        $worker->readLine();
        $caches = [[Cache::store(), 'é'], [Cache::tags('a'), 'k'], [Cache::tags('b'), 'k'], [Cache::store(), 'k']];
        array_map(static fn (array $at) => $at[0]->remember($at[1], 60, static fn () => 'old'), $caches);
        $worker->writeLine();
        $worker->readLine();
        $worker->kill();
        $database->awaitRelay();

        self::assertSame([null, null, null, 'old'], array_map(static fn (array $at) => $at[0]->get($at[1]), $caches));
    }

    /** @dataProvider drivers */
    #[DataProvider('drivers')]
    public function testEachInvalidationOfACommittedTransactionHasARow(string $driver): void
    {
        $database = Database::withOutbox($driver);
        $this->bootOn(['main' => $database], ['policies' => ['late:' => ['settle' => 2]]]);
        DB::enableQueryLog();
        Cache::forget('outside');
        DB::beginTransaction();
        Cache::forget('rolled back');
        DB::rollBack();
        DB::pretend(static fn () => DB::transaction(static fn () => Cache::forget('pretended')));

        DB::transaction(static function (): void {
            Cache::forget('late:k');
            Cache::pull('pulled');
            Cache::tags('a', 'b')->flush();
            Cache::flush();
        });

        self::assertSame(['key late:k', 'key pulled', 'tag a', 'tag b', 'all '], $database->rows());
        self::assertSame([['key late:k'], []], [$database->rows('settle_ms = 2000'), DB::getQueryLog()]);
    }

    /** @dataProvider drivers */
    #[DataProvider('drivers')]
    public function testAPutWithdrawsTheRowsOfItsKeyThroughSavepoints(string $driver): void
    {
        $database = Database::withOutbox($driver);
        $this->bootOn(['main' => $database]);
        DB::transaction(static fn () => Cache::forget('earlier'));

        DB::beginTransaction();
        array_map(Cache::forget(...), ['put', 'put', '7', 'restored', 'again']);
        DB::transaction(static fn () => Cache::forget('released'));
        DB::beginTransaction();
        Cache::forget('undone');
        Cache::put('restored', 'uncommitted');
        DB::rollBack();
        Cache::putMany(['put' => 1, '7' => 1, 'released' => 1, 'undone' => 1, 'earlier' => 1], 60);
        Cache::add('again', 1, 60);
        Cache::forget('again');
        // On MySQL, deleting the row that the savepoint took would hold up every other writer.
        $database->run($driver === 'mysql' ? 'SET innodb_lock_wait_timeout = 1' : 'SET lock_timeout = 1000');
        $database->run("INSERT INTO corral_outbox (kind, name) VALUES ('key', 'other')");
        DB::commit();

        self::assertSame(['key earlier', 'key restored', 'key again', 'key other'], $database->rows());
        self::assertSame(1, Cache::get('put'));
    }

    public function testARowOfATransactionThatEndedUnannouncedIsNotWithdrawn(): void
    {
        $database = Database::withOutbox('pgsql');
        $this->bootOn(['main' => $database]);
        DB::beginTransaction();
        Cache::forget('k');
        DB::getPdo()->commit();
        DB::reconnect();

        DB::transaction(static fn () => Cache::put('k', 'new'));

        self::assertSame(['key k'], $database->rows());
    }

    public function testAForgetWorksAfterMysqlHasCommittedByItself(): void
    {
        $this->bootOn(['main' => Database::withOutbox('mysql')]);
        Cache::put('k', 'old');
        DB::beginTransaction();
        DB::statement('CREATE TABLE other (id int)');

        self::assertSame([true, null], [Cache::forget('k'), Cache::get('k')]);
    }

    public function testEachOpenConnectionThatHasAnOutboxGetsTheRow(): void
    {
        $databases = ['main' => Database::withOutbox('pgsql'), 'other' => Database::withOutbox('mysql')];
        $inAll = static fn (\Closure $work) => DB::transaction(static fn () => DB::connection('other')->transaction(
            static fn () => DB::connection('one')->transaction($work),
        ));
        $settings = ['every' => 'TRUE', 'named' => " other , main\n", 'other' => ['other'], 'off' => ''];
        foreach ($settings as $key => $value) {
            $this->bootOn($databases, ['outbox' => $value]);
            $inAll(static fn () => [Cache::forget($key), Cache::forget('put'), Cache::put('put', 1)]);
        }

        self::assertSame(['key every', 'key named'], $databases['main']->rows());
        self::assertSame(['key every', 'key named', 'key other'], $databases['other']->rows());
        $this->bootOn($databases, ['outbox' => 'mian']);
        $thrown = self::thrown(InvalidArgumentException::class, static fn () => Cache::get('k'));
        self::assertStringContainsString('"mian"', $thrown->getMessage());
    }

    /** One file of variables often serves both the application and the server. */
    public function testTheServersValueOfTheVariableTurnsItOn(): void
    {
        $database = Database::withOutbox('pgsql');
        $this->bootOn(['main' => $database], ['outbox' => 'postgres://relay:s3cret@db.invalid/shop']);

        DB::transaction(static fn () => Cache::forget('k'));

        self::assertSame(['key k'], $database->rows());
    }

    /** @dataProvider drivers */
    #[DataProvider('drivers')]
    public function testAMissingTableFailsTheTransactionUntilTheManualsMigrationHasRun(string $driver): void
    {
        $database = new Database($driver);
        $this->bootOn(['main' => $database]);
        $forget = static fn () => DB::transaction(static fn () => Cache::forget('k'));
        self::assertStringContainsString('corral_outbox', self::thrown(\PDOException::class, $forget)->getMessage());

        $this->files->write('corral_outbox.sql', $database->outbox('install', '--print-sql'));
        $migration = '<?php ' . Docs::block('laravel.md', 'The outbox', 'php');
        (require $this->files->write('migration.php', $migration))->up();
        $forget();

        self::assertSame(['key k'], $database->rows());
    }

    public function testALoadAfterTheRowIsNotStoredSinceTheRowFixedASnapshot(): void
    {
        $database = Database::withOutbox('pgsql');
        $database->run("CREATE TABLE names AS SELECT 'old'::text AS name");
        $database->run("ALTER DATABASE $database->name SET default_transaction_isolation = 'repeatable read'");
        $this->bootOn(['main' => $database]);

        $seen = DB::transaction(function () use ($database): string {
            Cache::forget('other');
            $database->run("UPDATE names SET name = 'new'");
            $this->client()->invalidate('k');

            return Cache::remember('k', 60, static fn () => DB::selectOne('SELECT name FROM names')->name);
        });

        self::assertSame(['old', null], [$seen, Cache::get('k')]);
    }

    public function testAnOutageFailsOnlyWhatHasNoRow(): void
    {
        $database = Database::withOutbox('pgsql');
        $this->server = self::startServer();
        $this->bootOn(['main' => $database], ['timeout' => 1]);
        $this->server->kill();

        self::assertSame([true, true, true, false], DB::transaction(static fn (): array
            => [Cache::forget('k'), Cache::tags('t')->flush(), Cache::flush(), Cache::put('k', 'new')]));
        self::assertSame(['key k', 'tag t', 'all '], $database->rows());
        self::assertSame(1, substr_count($this->log(), 'left to the outbox'));

        $forget = static fn () => Cache::forget('k');
        DB::transaction(static fn () => self::thrown(
            UnavailableException::class,
            static fn () => Cache::store()->strict()->forget('as the failover driver does'),
        ));
        self::thrown(UnavailableException::class, $forget);
        DB::connection('one')->beginTransaction();
        DB::beginTransaction();
        self::thrown(UnavailableException::class, $forget);
        self::thrown(UnavailableException::class, DB::commit(...));
        DB::connection('one')->rollBack();
        self::assertTrue(DB::transaction($forget));
    }

    /** @dataProvider drivers */
    #[DataProvider('drivers')]
    public function testTemplatesNameLaravelsKeysAndTags(string $driver): void
    {
        $database = Database::withOutbox($driver);
        $database->run('CREATE TABLE products (id int, price int); INSERT INTO products VALUES (1, 5), (2, 5)');
        $this->server = CorralServer::start(['--outbox', $database->url]);
        $this->bootOn(['main' => $database], ['prefix' => 'shop', 'outbox' => false]);
        $manual = Docs::block('laravel.md', 'Triggers', 'sh');
        $environment = ['DATABASE_URL' => $database->url, 'CORRAL_NAMESPACE' => $this->namespace];
        (new Process(['sh', '-ec', 'corral() { "$CORRAL_BIN" "$@"; }; ' . $manual], $environment))->output();
        $follows = static function (\Closure $entries) use ($database): void {
            $read = static fn (int $id, string $value): array => array_unique(array_map(
                static fn (array $at): string => $at[0]->remember($at[1], 60, static fn () => $value),
                $entries($id),
            ));
            Cache::flush();
            $read(1, 'old');
            $read(2, 'old');
            $database->run('UPDATE products SET price = price + 1 WHERE id = 1');
            $database->awaitRelay();

            self::assertSame([['new'], ['old']], [$read(1, 'new'), $read(2, 'new')]);
        };
        $follows(static fn (int $id) => [[Cache::store(), "product:$id"], [Cache::tags('a', "product:$id"), 'page']]);

        $track = ['track', '--table', 'products', '--namespace', $this->namespace];
        $database->outbox(...$track, ...['--key', Cache::tags('catalog')->taggedItemKey('card:{id}')]);
        $follows(static fn (int $id) => [[Cache::tags('catalog'), "card:$id"]]);

        $this->bootOn(['main' => $database], ['prefix' => 'é_', 'prefix_tags' => true]);
        $flags = '--laravel-prefix é_ --laravel-prefix-tags --laravel-tag b --laravel-tag 7 --key k{id} --tag t{id}';
        $database->outbox(...$track, ...explode(' ', $flags));
        $follows(static fn (int $id) => [[Cache::tags('b', 7), "k$id"], [Cache::tags("t$id"), 'page']]);
    }

    /**
     * @param array<string, Database> $databases by connection; "main" is the default
     * @param array<string, mixed> $store
     */
    private function bootOn(array $databases, array $store = []): void
    {
        $connections = array_map(static fn (Database $database): array => [
            'driver' => $database->driver, 'host' => '127.0.0.1', 'port' => $database->port, 'prefix' => 'app_',
            'database' => $database->name, 'username' => 'root', 'password' => '', 'charset' => 'utf8',
        ], $databases);
        $this->boot($store + ['outbox' => true], ['database' => ['default' => 'main', 'connections' => $connections]]);
    }
}
