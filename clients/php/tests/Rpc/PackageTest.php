<?php

declare(strict_types=1);

namespace Corral\Tests\Rpc;

use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Docs;
use Corral\Tests\Support\Process;
use Corral\Tests\Support\Scratch;
use PHPUnit\Framework\TestCase;

final class PackageTest extends TestCase
{
    public function testAnApplicationInstallsItFromGitWithNoNetworkAndRunsItWithNoExtensions(): void
    {
        $server = CorralServer::start();
        $repository = self::commitWorkingTree();
        $app = new Scratch();
        $app->write('composer.json', json_encode([
            'repositories' => [['type' => 'vcs', 'url' => $repository->path], ['packagist' => false]],
            'require' => ['corral-cache/corral' => 'dev-main'],
        ]));
        // With Packagist off, git is the only way out, and it may read local repositories only.
        $environment = ['COMPOSER_HOME' => "$app->path/.composer", 'GIT_ALLOW_PROTOCOL' => 'file'];
        (new Process(['composer', 'install', '--no-interaction'], $environment, $app->path))->output(120);

        $example = Docs::example('php-stubs.md', 'Fast stubs', $server->address);
        $script = $app->write('app.php', "<?php require __DIR__ . '/vendor/autoload.php';\n$example");
        $run = static fn (): string => (new Process([PHP_BINARY, '-n', $script]))->output();

        self::assertSame(["rebuilt\n", "hit: [1,2,3]\n"], [$run(), $run()]);
        $example = Docs::example('php-client.md', 'PHP client', $server->address);
        $script = $app->write('app.php', "<?php require __DIR__ . '/vendor/autoload.php';\n$example");
        self::assertSame("kettle, toaster\n", (new Process([PHP_BINARY, '-n', $script]))->output());
        $help = (new Process([PHP_BINARY, '-n', "$app->path/vendor/bin/corral-listen", '--help']))->output();
        self::assertStringStartsWith('Usage: corral-listen', $help);
        self::assertCount(1, json_decode(file_get_contents("$app->path/composer.lock"))->packages);
    }

    public function testTheArchiveHoldsThePhpClientAndNoGoOrTests(): void
    {
        $repository = self::commitWorkingTree();
        $files = (new Process(['sh', '-c', 'git archive main | tar t'], [], $repository->path))->output();

        foreach (['composer.json', 'clients/php/src/Transport/Channel.php', 'gen/php/fast/Entry.php'] as $file) {
            self::assertStringContainsString("$file\n", $files);
        }
        self::assertDoesNotMatchRegularExpression('~\.go$|^go\.mod$|/tests/~m', $files);
    }

    /** A repository whose main branch is the working tree, so that uncommitted changes are tested too. */
    private static function commitWorkingTree(): Scratch
    {
        $repository = new Scratch();
        $script = 'git init -q -b main && git --work-tree="$1" add -A'
            . ' && git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm test';
        (new Process(['sh', '-c', $script, 'sh', dirname(__DIR__, 4)], [], $repository->path))->output();

        return $repository;
    }
}
