<?php

// One web request. It prints the seconds that its first hit took, making the client included, and those
// of each later hit; or "cold" if the value was not yet where this client should find it.

declare(strict_types=1);

use Corral\{Client, Options, Policy, Source};

require __DIR__ . '/../../clients/php/autoload.php';

const LATER_HITS = 4;

['client' => $client, 'size' => $size] = $_GET;
$key = ($client === 'Corral from L1' ? 'hot:' : 'product:') . $size;
[$host, $port] = explode(':', $_GET['valkey']);
$cold = false;
$load = static function () use ($size, &$cold): string {
    $cold = true;

    return str_repeat('x', (int) $size);
};

$start = hrtime(true);
if ($client === 'phpredis') {
    $redis = new Redis();
    $redis->pconnect($host, (int) $port);
    $hit = static function () use ($redis, $key, $load): string {
        if (($stored = $redis->get($key)) === false) {
            $redis->setex($key, 3600, $stored = serialize($load()));
        }

        return unserialize($stored);
    };
} else {
    $policies = $client === 'Corral' ? [] : ['hot:' => new Policy(l1: true)];
    $corral = Client::connect($_GET['corral'], new Options(policies: $policies, stateDirectory: $_GET['state']));
    $hit = static fn (): string => $corral->remember($key, 3600, $load);
}
$value = $hit();
$first = hrtime(true);
for ($i = 0; $i < LATER_HITS; $i++) {
    $hit();
}
$end = hrtime(true);

if ($client === 'Corral from L1' && $corral->fetch($key, 3600, $load)->source !== Source::L1) {
    $cold = true;
}
echo $cold || strlen($value) !== (int) $size
    ? 'cold'
    : json_encode(['first' => ($first - $start) / 1e9, 'later' => ($end - $first) / 1e9 / LATER_HITS]);
