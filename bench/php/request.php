<?php

// One web request of a scenario: it makes the cache of the peer that it is given, and calls it once.

declare(strict_types=1);

require __DIR__ . '/../../clients/php/autoload.php';

$now = static fn (): int => (int) (microtime(true) * 1e6);

$query = static function () use ($now): string {
    $start = $now();
    // A connection that is refused is the caller's error, and no query.
    $database = new PDO('pgsql:' . $_GET['postgres'], options: [PDO::PGSQL_ATTR_DISABLE_PREPARES => true]);
    try {
        $statement = $database->prepare('SELECT report(?, ?)');
        $statement->execute([$_GET['product'], $_GET['takes']]);

        return $statement->fetchColumn();
    } finally {
        file_put_contents("$_GET[directory]/queries", "$start {$now()}\n", FILE_APPEND);
    }
};

$hold = static function (): never {
    file_put_contents("$_GET[directory]/holder", (string) getmypid());
    sleep(60);
    exit;
};

[$read, $invalidate, $terminate] = require str_starts_with($_GET['peer'], 'Laravel')
    ? __DIR__ . '/laravel.php'
    : __DIR__ . '/symfony.php';

usleep(max(0, (int) $_GET['at'] - $now()));
$answer = ['start' => $now()];
try {
    match ($_GET['action']) {
        'read' => $answer['value'] = $read($_GET['key'], (int) $_GET['ttl'], $query),
        'hold' => $read($_GET['key'], (int) $_GET['ttl'], $hold),
        'invalidate' => $invalidate($_GET['key']),
    };
} catch (Exception $failure) {
    $answer['error'] = $failure::class . ': ' . $failure->getMessage();
}
echo json_encode($answer + ['end' => $now()]);
fastcgi_finish_request();
$terminate();
