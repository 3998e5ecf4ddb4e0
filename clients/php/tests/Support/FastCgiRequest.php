<?php

declare(strict_types=1);

namespace Corral\Tests\Support;

/** A GET request to PHP-FPM, sent when it is made. */
final class FastCgiRequest
{
    private const BEGIN_REQUEST = 1;
    private const END_REQUEST = 3;
    private const PARAMS = 4;
    private const STDIN = 5;
    private const STDOUT = 6;

    /** @var resource */
    private $socket;
    private ?string $response = null;

    /** @param array<string, scalar> $query */
    public function __construct(string $url, string $script, array $query)
    {
        $variables = [
            'REQUEST_METHOD' => 'GET',
            'SCRIPT_FILENAME' => $script,
            'QUERY_STRING' => http_build_query($query),
        ];
        $params = '';
        foreach ($variables as $name => $value) {
            $params .= pack('NN', strlen($name) | 1 << 31, strlen($value) | 1 << 31) . $name . $value;
        }
        $this->socket = stream_socket_client($url);
        stream_set_timeout($this->socket, 120);
        fwrite(
            $this->socket,
            self::record(self::BEGIN_REQUEST, pack('nx6', 1)) . self::record(self::PARAMS, $params)
            . self::record(self::PARAMS, '') . self::record(self::STDIN, ''),
        );
    }

    /** Waits for the response's end, or for the worker's death, and returns what was printed. */
    public function body(): string
    {
        return explode("\r\n\r\n", $this->response ??= $this->read(), 2)[1] ?? '';
    }

    /** Waits like body(), and returns the header lines. */
    public function headers(): string
    {
        return explode("\r\n\r\n", $this->response ??= $this->read(), 2)[0];
    }

    private function read(): string
    {
        $response = '';
        while (strlen($head = stream_get_contents($this->socket, 8)) === 8) {
            ['t' => $type, 'l' => $length, 'p' => $padding] = unpack('x/Ct/x2/nl/Cp', $head);
            $content = stream_get_contents($this->socket, $length + $padding);
            if ($type === self::END_REQUEST) {
                break;
            }
            $response .= $type === self::STDOUT ? substr($content, 0, $length) : '';
        }
        if (stream_get_meta_data($this->socket)['timed_out']) {
            throw new \RuntimeException('PHP-FPM did not answer');
        }
        fclose($this->socket);

        return $response;
    }

    private static function record(int $type, string $content): string
    {
        return pack('CCnnxx', 1, $type, 1, strlen($content)) . $content;
    }
}
