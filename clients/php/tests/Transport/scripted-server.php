<?php

// Prints its address, then treats the first request of each connection as its next argument says.

declare(strict_types=1);

use Corral\Tests\Transport\Frames;
use Corral\Transport\Connection;

require dirname(__DIR__) . '/bootstrap.php';

$listener = stream_socket_server('tcp://127.0.0.1:0');
echo stream_socket_get_name($listener, false), "\n";

foreach (array_slice($argv, 1) as $action) {
    $client = stream_socket_accept($listener, 60);
    stream_get_contents($client, 24);
    fwrite($client, Frames::initialWindow(65535));
    do {
        $head = stream_get_contents($client, 9);
        [$frame] = Frames::parse($head . stream_get_contents($client, unpack('N', $head)[1] >> 8));
    } while ($frame['type'] !== Connection::DATA);
    echo "request\n";

    fwrite($client, match ($action) {
        'answer' => Frames::reply('answer', $frame['stream']),
        'goaway' => Frames::goAway(0),
        'refuse' => Frames::reset(7, $frame['stream']),
        'hang up', 'chatter' => '',
    });
    $noise = str_repeat(Connection::frame(0x42, 0, 0, str_repeat('x', 100)), 1000);
    for ($end = time() + 20; $action === 'chatter' && @fwrite($client, $noise);) {
        if (time() > $end) {
            exit(1);
        }
    }
    fclose($client);
}
