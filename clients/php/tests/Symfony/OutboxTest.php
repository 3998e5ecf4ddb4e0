<?php

declare(strict_types=1);

namespace Corral\Tests\Symfony;

use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Database;
use Corral\Tests\Support\Docs;
use Corral\Tests\Support\Process;
use PHPUnit\Framework\Attributes\DataProvider;

/** @group system-php */
final class OutboxTest extends ShopTestCase
{
    /** @return array<string, array{string}> */
    public static function drivers(): array
    {
        return ['PostgreSQL' => ['pgsql'], 'MariaDB' => ['mysql']];
    }

    public function testTemplatesNameAPoolsKeysAndTags(): void
    {
        $database = $this->products('pgsql');
        $this->server = CorralServer::start(['--outbox', $database->url]);
        $this->files->write('pools.yaml', Docs::block('symfony.md', 'Triggers', 'yaml'));
        $this->files->write('public.yaml', 'services: { products: { alias: cache.products, public: true } }');
        $manual = Docs::block('symfony.md', 'Triggers', 'sh');
        $environment = ['DATABASE_URL' => $database->url, 'CORRAL_NAMESPACE' => $this->namespace];
        (new Process(['sh', '-ec', 'corral() { "$CORRAL_BIN" "$@"; }; ' . $manual], $environment))->output();
        $read = fn (string $value): array => $this->inShop("\$value = '$value';" . <<<'PHP'
            return array_map(fn (int $id) => [
                $container->get('products')->get("price.$id", fn () => $value),
                $cache->get("page.$id", fn ($item) => $item->tag("product.$id") ? $value : null),
            ], [1, 2]);
            PHP);
        $read('old');

        $database->run('UPDATE products SET price = 6 WHERE id = 1');
        $database->awaitRelay();

        self::assertSame([['new', 'new'], ['old', 'old']], $read('new'));
    }

    /** @dataProvider drivers */
    #[DataProvider('drivers')]
    public function testTheManualsDoctrineTransactionCommitsItsInvalidation(string $driver): void
    {
        $database = $this->products($driver);
        $this->client()->put('page', 'old', 60, ['product.1']);
        $parameters = var_export([
            'driver' => "pdo_$driver", 'host' => '127.0.0.1', 'port' => $database->port, 'user' => 'root',
            'dbname' => $database->name,
        ], true);
        $manual = Docs::block('symfony.md', 'Doctrine and the outbox', 'php');

        $price = $this->inShop(<<<PHP
            require_once 'Doctrine/ORM/autoload.php';
            \$config = new Doctrine\ORM\Configuration();
            \$config->setMetadataDriverImpl(new Doctrine\ORM\Mapping\Driver\AttributeDriver([]));
            \$config->setProxyDir('{$this->files->path}');
            \$config->setProxyNamespace('Proxies');
            PHP_VERSION_ID >= 80400 && \$config->enableNativeLazyObjects(true);
            \$connection = Doctrine\DBAL\DriverManager::getConnection($parameters);
            \$entityManager = new Doctrine\ORM\EntityManager(\$connection, \$config);
            \$product = \$entityManager->find(Corral\Tests\Symfony\Product::class, 1);
            \$corral = \$container->get('corral');
            $manual

            return \$connection->fetchOne('SELECT price FROM products WHERE id = 1');
            PHP);

        self::assertSame([6, ['tag product.1'], null], [$price, $database->rows(), $this->client()->get('page')]);
    }

    private function products(string $driver): Database
    {
        $database = Database::withOutbox($driver);
        $database->run('CREATE TABLE products (id int, price int); INSERT INTO products VALUES (1, 5), (2, 5)');

        return $database;
    }
}
