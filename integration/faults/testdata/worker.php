<?php

// Makes the calls that come over the socket $argv[1], one line of JSON each. For each it says {"load": true} whenever
// its loader needs a result, {"reply": …} when it has one, and {"idle": true} once its deferred refreshes have run.

declare(strict_types=1);

use Corral\{Client, Codec, Item, Options, Policy};
use Corral\Exception\{BusyException, FailingException, UnavailableException};

require __DIR__ . '/../../../clients/php/autoload.php';

[, $path, $addresses, $namespace, $directory] = $argv;
$corral = Client::connect($addresses, new Options($namespace, maxFallbacks: 2, stateDirectory: $directory, policies: [
    '' => new Policy(ttl: 8, stale: 3600, l1: true, codec: Codec::json()),
    'register:' => new Policy(ttl: 3600, stale: 0, l1: false),
]));
$listener = stream_socket_server("unix://$path");
echo "ready\n";
$socket = stream_socket_accept($listener, -1);
stream_set_timeout($socket, 3600);
$say = fn (array $message) => fwrite($socket, json_encode($message, JSON_INVALID_UTF8_SUBSTITUTE) . "\n");

while ($line = fgets($socket)) {
    $request = json_decode($line);
    $loader = function (Item $item) use ($request, $say, $socket): int {
        $item->tag($request->tag);
        $say(['load' => true]);

        return (int) fgets($socket) ?: throw new DomainException('the origin is down');
    };
    try {
        $policy = new Policy(requireFresh: $request->fresh, maxHold: $request->maxHold ?: null);
        $result = match ($request->do) {
            'fetch' => $corral->fetch($request->key, $policy, $loader),
            'put' => $corral->put($request->key, $request->value, tags: array_filter([$request->tag])),
            'get' => $corral->peek($request->key),
            'increment' => $corral->increment($request->key),
            'invalidate key' => $corral->invalidate(keys: $request->key, soft: $request->soft),
            'invalidate tag' => $corral->invalidate(tags: $request->tag, soft: $request->soft),
            'invalidate all' => $corral->invalidateAll(),
        };
        $reply = [
            'source' => $result->source->value ?? '',
            'result' => $request->do === 'increment' ? $result : $result->value ?? 0,
        ];
    } catch (Throwable $thrown) {
        $reply = ['message' => $thrown->getMessage(), 'failure' => match ($thrown::class) {
            UnavailableException::class => 'unavailable',
            BusyException::class => 'busy',
            FailingException::class => 'failing',
            DomainException::class => 'origin down',
            default => 'unexpected',
        }];
    }
    $say(['reply' => $reply]);
    $corral->runDeferred();
    $say(['idle' => true]);
}
