<?php

declare(strict_types=1);

namespace Corral\Tests\Client;

use Corral\Tests\Support\Process;

final class DocsTest extends ClientTestCase
{
    /**
     * @testWith ["php-client.md"]
     *           ["php-l1.md"]
     */
    public function testTheExamplesPrintWhatTheirCommentsSay(string $page): void
    {
        preg_match_all('/^```php\n(.*?)^```/ms', file_get_contents(dirname(__DIR__, 4) . "/docs/$page"), $examples);
        $code = str_replace('127.0.0.1:7420', $this->server->address, implode($examples[1]));
        preg_match_all('~^echo .*; // (.*\n)~m', $code, $printed);
        $script = Process::php(
            "require 'Psr/SimpleCache/autoload.php'; ob_start(); $code",
            options: ['-d', 'include_path=' . get_include_path()],
        );

        self::assertNotSame([], $printed[1]);
        self::assertSame([implode($printed[1]), ''], [$script->output(), $script->stderr()]);
    }
}
