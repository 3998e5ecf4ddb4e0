<?php

declare(strict_types=1);

namespace Corral\Tests\Client;

use Corral\Exception\InvalidArgumentException;
use Corral\Exception\RefusedException;
use Corral\Policy;
use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Database;
use Corral\Tests\Support\Docs;

/** @group system-php */
final class OutboxTest extends ClientTestCase
{
    /**
     * @testWith ["pgsql", "SET client_encoding = 'LATIN1'; SET standard_conforming_strings = off"]
     *           ["mysql", "SET NAMES latin1, sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'"]
     */
    public function testNamesArriveExactly(string $driver, string $session): void
    {
        $database = Database::withOutbox($driver);
        $this->server = CorralServer::start(['--outbox', $database->url]);
        [$corral, $pdo] = [$this->client(), $database->connect()];
        $names = ["a\0b", "\xff", 'café 🐎', "'); --", '\\', '? $1 :a %s', 'A ', "\n", str_repeat('k', 1025)];
        $keys = [...$names, ...range(1, 1200)];
        $corral->putMany(array_fill_keys([...$keys, 'a', 'A', 'a '], 'old'), 60);
        array_map(static fn (string $name) => $corral->put("tagged $name", 'old', 60, [$name]), $names);

        $pdo->exec($session);
        $pdo->beginTransaction();
        $corral->invalidateInTransaction($pdo, $keys, $names);
        $pdo->commit();
        $database->awaitRelay();

        $tagged = array_map(static fn (string $name): string => "tagged $name", $names);
        self::assertSame(['a', 'A', 'a '], array_keys($corral->getMany([...$keys, ...$tagged, 'a', 'A', 'a '])));
    }

    /**
     * @testWith ["pgsql"]
     *           ["mysql"]
     */
    public function testRowsFollowTheTransactionAndNothingIsSentBeforeSend(string $driver): void
    {
        $database = Database::withOutbox($driver);
        [$corral, $pdo] = [$this->client(policies: ['late:' => new Policy(settle: 2)]), $database->connect()];
        foreach (['rollBack', 'commit'] as $end) {
            $corral->putMany(['k' => 'old', 'other' => 'old'], 60);
            $pdo->beginTransaction();
            $keys = $corral->invalidateInTransaction($pdo, ['k', 'late:k', 'k']);
            $corral->invalidateInTransaction($pdo, tags: 't', soft: true, settle: 1.5);
            $all = $corral->invalidateInTransaction($pdo, all: true);
            $pdo->$end();

            self::assertSame(['old', true, null], [$corral->get('k'), $keys->send(), $corral->get('k')]);
            self::assertSame(['old', true, null], [$corral->get('other'), $all->send(), $corral->get('other')]);
        }

        self::assertSame(['key k', 'key late:k', 'tag t', 'all '], $database->rows("namespace = '$this->namespace'"));
        self::assertSame(['key late:k'], $database->rows('NOT soft AND settle_ms = 2000'));
        self::assertSame(['tag t'], $database->rows('soft AND settle_ms = 1500'));
    }

    /**
     * @testWith ["pgsql"]
     *           ["mysql"]
     */
    public function testAMissingTableThrowsInEveryErrorMode(string $driver): void
    {
        $pdo = (new Database($driver))->connect();
        foreach ([\PDO::ERRMODE_SILENT, \PDO::ERRMODE_WARNING, \PDO::ERRMODE_EXCEPTION] as $mode) {
            $pdo->setAttribute(\PDO::ATTR_ERRMODE, $mode);
            $pdo->beginTransaction();
            $thrown = $this->thrown(\PDOException::class, fn () => $this->client()->invalidateInTransaction($pdo, 'k'));
            $pdo->rollBack();

            self::assertStringContainsString('corral_outbox', $thrown->getMessage());
            self::assertSame($mode, $pdo->getAttribute(\PDO::ATTR_ERRMODE));
        }
    }

    public function testTheManualsWriteInvalidates(): void
    {
        $database = Database::withOutbox('mysql');
        $database->run('CREATE TABLE products AS SELECT 1 AS id, 5 AS price');
        require $this->files->write('manual.php', '<?php ' . Docs::block('php-client.md', 'In a transaction', 'php'));
        $this->client()->put('price:1', 5, 60);

        \setPrice($database->connect(), $this->client(), 1, 6);

        self::assertSame([['key price:1'], null], [$database->rows(), $this->client()->get('price:1')]);
    }

    public function testMistakesAreRefusedBeforeAnyRowIsWritten(): void
    {
        $database = Database::withOutbox('pgsql');
        [$corral, $idle, $pdo] = [$this->client(), $database->connect(), $database->connect()];
        $sqlite = new \PDO('sqlite::memory:');
        $pdo->beginTransaction();
        $sqlite->beginTransaction();
        $mistakes = [
            'in no transaction' => [$idle, 'k'],
            'not sqlite' => [$sqlite, 'k'],
            'must not be empty' => [$pdo, 'k', ''],
            'cannot go with all' => [$pdo, 'k', 'settle' => 1, 'all' => true],
            'settle' => [$pdo, 'k', 'settle' => 7200],
        ];
        foreach ($mistakes as $problem => $arguments) {
            $add = static fn () => $corral->invalidateInTransaction(...$arguments);
            $thrown = $this->thrown(InvalidArgumentException::class, $add);
            self::assertStringContainsString($problem, $thrown->getMessage());
        }
        $pdo->commit();

        self::assertSame([], $database->rows());
    }

    public function testSendReportsAnOutageAndThrowsARefusal(): void
    {
        $pdo = Database::withOutbox('pgsql')->connect();
        $this->server = CorralServer::start(['--token', 'secret']);
        $pdo->beginTransaction();
        $pending = $this->client(timeout: 1)->invalidateInTransaction($pdo, 'k');
        $pdo->commit();

        $this->thrown(RefusedException::class, $pending->send(...));
        $this->server->kill();
        self::assertFalse($pending->send());
        self::assertStringContainsString('left to the outbox', $this->log->text);
    }
}
