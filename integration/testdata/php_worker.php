<?php

// Runs one command for each connection to the socket $argv[1], for the tests that pair PHP with Go.

declare(strict_types=1);

use Corral\{Client, Codec, Item, Options, Policy};

require __DIR__ . '/../../clients/php/autoload.php';

$corral = Client::connect($argv[2], new Options(stateDirectory: $argv[3], timeout: (float) $argv[4], policies: [
    '' => new Policy(ttl: 600, codec: Codec::json()),
    'l1:' => new Policy(l1: true, l1Lifetime: 600),
    'gzip:' => new Policy(compress: true),
    'raw:' => new Policy(codec: Codec::raw()),
]));
$socket = stream_socket_server("unix://$argv[1]");
echo "ready\n";

while ($caller = stream_socket_accept($socket, -1)) {
    $command = json_decode(fgets($caller), true);
    $key = base64_decode($command['key']);
    $policy = new Policy(
        wait: $command['wait'],
        pool: $command['pool'] ?? null,
        poolLimit: $command['pool_limit'] ?? null,
    );
    try {
        $result = match ($command['do']) {
            'fetch' => $corral->fetch($key, $policy, function (Item $item) use ($command, $corral, $policy) {
                $item->tag(...$command['tags'] ?? []);
                foreach ($command['parts'] ?? [] as $part) {
                    $command['value'] .= ' ' . $corral->fetch($part, $policy, fn () => 'alone')->value;
                }

                return $command['value'];
            }),
            'invalidate tag' => $corral->invalidate(tags: $key),
        };
        $reply = ['source' => $result->source->value ?? '', 'value' => $result->value ?? null];
    } catch (Throwable $thrown) {
        $reply = ['source' => $thrown::class];
    }
    fwrite($caller, json_encode($reply));
    fclose($caller);
}
