<?php

// Times a 1 KB hit through the fast stubs against a persistent phpredis GET, under PHP-FPM with opcache.
// The two take turns, on one worker and one Valkey. The first call includes loading classes and finding the connection.

declare(strict_types=1);

use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Fpm;
use Corral\Tests\Support\Valkey;
use Corral\Tests\Transport\Calls;

require dirname(__DIR__) . '/tests/bootstrap.php';

$valkey = Valkey::start();
$server = CorralServer::start(['--valkey', $valkey->url]);
$fpm = Fpm::start();
$valkey->command('SET', 'k', str_repeat('x', 1024));
(new Calls([$server->address]))->put('k', str_repeat('x', 1024));

$script = static fn (string $connect, string $read): string => $fpm->script(<<<PHP
    use Corral\\Rpc, Corral\\Transport;
    \$start = hrtime(true);
    \$client = $connect;
    \$value = $read;
    \$first = hrtime(true);
    \$value .= $read;
    echo json_encode([\$first - \$start, hrtime(true) - \$first, strlen(\$value)]);
    PHP);
$scripts = [
    'corral' => $script(
        "new Rpc\\CacheServiceStub(new Transport\\Channel(new Transport\\Settings(['$server->address'])))",
        '$client->acquireLease(new Rpc\AcquireLeaseRequest(key: "k"), 5)->entry->value',
    ),
    'phpredis' => $script("new Redis(); \$client->pconnect('127.0.0.1', $valkey->port)", '$client->get("k")'),
];

$samples = [];
for ($round = 0; $round < 3000; $round++) {
    foreach ($scripts as $name => $path) {
        $sample = json_decode($body = $fpm->get($path));
        $samples[$name][] = ($sample[2] ?? 0) === 2048 ? $sample : throw new RuntimeException("$name: $body");
    }
}

foreach (['first call', 'later call'] as $column => $label) {
    ['corral' => $corral, 'phpredis' => $redis] = array_map(static function (array $rows) use ($column): float {
        $times = array_column($rows, $column);
        sort($times);

        return $times[intdiv(count($times), 2)] / 1e3;
    }, $samples);
    printf("%s, median: Corral %.0f us, phpredis %.0f us, ratio %.2f\n", $label, $corral, $redis, $corral / $redis);
}
