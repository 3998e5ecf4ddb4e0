<?php

// The "corral" cache store, unless config/cache.php defines one. The Laravel page of Corral's manual has every setting.

declare(strict_types=1);

return [
    'driver' => 'corral',
    'address' => env('CORRAL_ADDR', '127.0.0.1:7420'),
    'token' => env('CORRAL_TOKEN'),

    // What cache:clear empties. Give unrelated applications their own.
    'namespace' => env('CORRAL_NAMESPACE', 'default'),

    // The servers' Valkey URL. With it, fresh values are read from Valkey directly.
    'valkey' => env('CORRAL_VALKEY'),

    // The cache store for locks, rate limits and queue signals. Every host must share it.
    'lock_store' => env('CORRAL_LOCK_STORE', 'redis'),

    // Whether tags get the cache prefix, so that one tenant's flush leaves the others alone.
    'prefix_tags' => env('CORRAL_PREFIX_TAGS', false),

    // Whether an invalidation in a transaction also goes to the outbox table: true, or the names of the connections.
    'outbox' => env('CORRAL_OUTBOX', false),

    // By the start of the key, such as 'home:' => ['stale' => 600].
    'policies' => [],
];
