<?php

declare(strict_types=1);

namespace Corral\Tests\Symfony;

use Corral\Symfony\CorralCache;
use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Docs;
use Symfony\Component\Cache\Adapter\TagAwareAdapter;

final class BundleTest extends ShopTestCase
{
    /** Only a lease makes an invalidation during the callback outdate its value. */
    private const FENCED = '
        $fenced = [];
        foreach ((array) $container->get("injected") as $name => $pool) {
            $pool->get($name, fn ($item) => $item->tag("t") && $pool->invalidateTags(["t"]) ? "old" : "");
            $fenced[$name] = $pool->get($name, fn () => "new") . $pool->get($name, fn () => "newer");
        }
    ';

    /** As FrameworkBundle defines them when their components are installed. */
    private const STATE = <<<'YAML'
        services:
            cache.rate_limiter: { parent: cache.app, tags: [cache.pool] }
            cache.messenger.restart_workers_signal: { parent: cache.app, tags: [cache.pool] }
            cache.scheduler: { parent: cache.app, tags: [cache.pool] }
            state:
                class: ArrayObject
                public: true
                arguments: [['@cache.rate_limiter', '@cache.messenger.restart_workers_signal', '@cache.scheduler']]
        YAML;

    public function testEveryPoolTakesLeasesAndFencesTags(): void
    {
        $this->files->write('pools.yaml', self::POOLS);

        [$fenced, $chain, $files] = $this->inShop(self::FENCED . '
            $chain = $container->get("chain");
            $chain->get("k", fn () => $chain->delete("k") ? "old" : "");
            $console("lint:container");
            (new Symfony\Component\Filesystem\Filesystem())->remove($kernel->getCacheDir() . "/pools");

            return [$fenced, $chain->get("k", fn () => "new"), $container->get("files")::class];
        ');

        self::assertSame(array_fill_keys(array_keys($fenced), 'newnew'), $fenced);
        self::assertCount(11, $fenced);
        self::assertSame('new', $chain);
        self::assertStringEndsWith('FilesystemAdapter', $files);
    }

    public function testTheProfilerCountsHitsAndMissesAndThePoolsKeepTheirLeases(): void
    {
        $this->files->write('pools.yaml', self::POOLS);
        $this->files->write('profiler.yaml', 'framework: { profiler: { enabled: true } }');

        [$fenced, $counts] = $this->inShop(self::FENCED . '
            [$request, $response] = $handle(fn () => new Response($container->get("tagged")->get("k", fn () => "v")));
            $kernel->terminate($request, $response);
            $profile = $container->get("profiler")->loadProfileFromResponse($response);
            $console("lint:container");

            return [$fenced, $profile->getCollector("cache")->getStatistics()["tagged"]];
        ', debug: true);

        self::assertSame(array_fill_keys(array_keys($fenced), 'newnew'), $fenced);
        self::assertSame([1, 3], [$counts['hits'], $counts['misses']]);
    }

    public function testTheConsoleListsDeletesClearsAndPrunes(): void
    {
        $this->files->write('pools.yaml', self::POOLS);

        [$list, $left] = $this->inShop('
            $pools = $container->get("injected");
            foreach (["plain", "named", "tagged", "layers"] as $name) {
                $pools->$name->get("a", fn () => 1);
                $pools->$name->get("b", fn () => 1);
            }
            $console("cache:pool:delete named a");
            $console("cache:pool:clear tagged layers");
            $console("cache:pool:prune");
            $left = fn ($name) => (int) $pools->$name->hasItem("a") . (int) $pools->$name->hasItem("b");

            return [$console("cache:pool:list"), array_map($left, ["plain", "named", "tagged", "layers"])];
        ');

        self::assertMatchesRegularExpression('/ tagged .* layers /s', $list);
        self::assertSame(['11', '01', '00', '00'], $left);
    }

    public function testAPoolGoesOnSharingItsTagsWithAnotherStore(): void
    {
        $this->files->write('pools.yaml', <<<'YAML'
            framework:
                cache:
                    app: cache.adapter.filesystem
                    pools:
                        here: { adapter: cache.adapter.corral, tags: cache.app, public: true }
                        there: { tags: cache.app, public: true }
            YAML);

        $seen = $this->inShop('
            $container->get("there")->get("k", fn ($item) => $item->tag("t") ? "old" : "");
            $container->get("here")->invalidateTags(["t"]);
            $there = fn () => $container->get("there")->hasItem("k") ? null : true;

            return [$cache::class, Corral\Tests\Support\Wait::until("Symfony to read the tag again", $there)];
        ');

        self::assertSame([TagAwareAdapter::class, true], $seen);
    }

    public function testAPoolWhoseDecoratorHasNoTagsStillGetsThem(): void
    {
        $this->files->write('pools.yaml', <<<'YAML'
            services:
                decorator:
                    class: Symfony\Component\Cache\Adapter\ProxyAdapter
                    decorates: cache.app
                    arguments: ['@.inner']
            YAML);

        $seen = $this->inShop('
            $cache->get("k", fn ($item) => $item->tag("t")->getKey());

            return [$cache->hasItem("k"), $cache->invalidateTags(["t"]), $cache->hasItem("k")];
        ');

        self::assertSame([true, true, false], $seen);
    }

    public function testTheDocumentedSettingsRefreshOnTerminateAndAnswer503OnlyWhereAsked(): void
    {
        $this->files->write('corral.yaml', Docs::block('symfony.md', 'Settings', 'yaml'));

        $seen = $this->inShop('
            $cache->get("home.k", fn ($item) => $item->tag("t") ? "old" : "");
            $container->get("corral")->invalidate(tags: "t", soft: true);
            [$request, $response] = $handle(fn () => new Response($cache->get("home.k", fn () => "new")));
            $seen = [$response->getContent(), $cache->getItem("home.k")->get()];
            $kernel->terminate($request, $response);
            $fail = fn ($key) => $handle(fn () => $cache->get($key, fn () => throw new RuntimeException()))[1];
            $retryAfter = fn () => $fail("k") ? $fail("report.k")->headers->get("Retry-After") : null;

            return [
                ...$seen,
                $cache->getItem("home.k")->get(),
                Corral\Tests\Support\Wait::until("a 503", $retryAfter) >= 1,
                $fail("k")->getStatusCode(),
                $container->get("corral")->options->l1Bytes,
                $container->get("corral")->put("raw", 1, 600) && $container->get("corral")->peek("raw")->direct,
            ];
        ');

        self::assertSame(['old', null, 'new', true, 500, 8 << 20, self::readsDirectly()], $seen);
    }

    public function testVariablesWorkAsPeopleTypeThemAndPrefixesStayAsWritten(): void
    {
        $this->server = CorralServer::start(['--token', 'sesame']);
        $this->files->write('corral.yaml', "corral: { policies: { 'a-b': { codec: json }, '': { ttl: 500 } } }");

        $seen = $this->inShop('
            $cache->get("a-b", fn () => (object) ["n" => 1], null, $metadata);

            return [is_array($cache->getItem("a-b")->get()), round($metadata["expiry"] - time(), -2)];
        ', environment: [
            'CORRAL_ADDR' => " {$this->server->address}\r\n",
            'CORRAL_TOKEN' => "sesame\n",
            'CORRAL_NAMESPACE' => '',
            'CORRAL_VALKEY' => ' ',
        ]);

        self::assertEquals([true, 500], $seen);
    }

    public function testFlagsAndNumbersComeFromTheEnvironment(): void
    {
        $this->files->write('corral.yaml', <<<'YAML'
            corral:
                tls: '%env(bool:TLS)%'
                policies: { a: { ttl: '%env(int:TTL)%', jitter: '%env(float:JITTER)%' } }
            YAML);

        foreach (['false' => false, 'On' => true] as $typed => $tls) {
            $seen = $this->inShop('
                $options = $container->get("corral")->options;

                return [$options->tls !== null, $options->policyFor("a")->ttl, $options->policyFor("a")->jitter];
            ', environment: ['TLS' => $typed, 'TTL' => '500', 'JITTER' => '0.5']);

            self::assertSame([$tls, 500, 0.5], $seen);
        }
    }

    public function testALifetimeThatIsNoNumberIsNamed(): void
    {
        $this->files->write('corral.yaml', 'corral: { policies: { a: { ttl: 5m } } }');

        $this->expectExceptionMessageMatches('/"corral.policies.a.ttl": Expected a number, .* but got "5m"/');
        $this->inShop('');
    }

    public function testAPolicyTurnsOnWhatAValueTakesFromItsParts(): void
    {
        $policy = '{ inherit_tags: true, end_with_parts: true }';
        $this->files->write('corral.yaml', "corral: { policies: { page: $policy } }");

        $seen = $this->inShop('
            $part = fn () => $cache->get("part", fn ($item) => $item->tag("t")->expiresAfter(100)->getKey());
            $cache->get("page", $part, null, $metadata);

            return [array_keys($metadata["tags"]), round($metadata["expiry"] - time(), -2)];
        ');

        self::assertEquals([['t'], 100], $seen);
    }

    public function testEnablingTheBundleMovesNoState(): void
    {
        $this->files->write('state.yaml', self::STATE);
        $this->inShop('
            foreach ($container->get("state") as $pool) {
                $pool->save($pool->getItem("k")->set(1));
            }
        ');
        $this->server->kill();

        $seen = $this->inShop('
            $count = fn ($pool) => $pool->save(($item = $pool->getItem("k"))->set($item->get() + 1))
                ? $pool->getItem("k")->get()
                : false;

            return array_map($count, [...$container->get("state"), $cache]);
        ');

        self::assertSame([2, 2, 2, false], $seen);
    }

    public function testStateGoesOnCorralIfTheApplicationPutsItThere(): void
    {
        $this->files->write('state.yaml', self::STATE);
        $this->files->write('cache.yaml', 'framework: { cache: { app: cache.adapter.corral } }');

        $seen = $this->inShop('return array_map(get_class(...), [...$container->get("state")]);');

        self::assertSame(array_fill(0, 3, CorralCache::class), $seen);
    }

    public function testAPoolOfStateThatTheApplicationDeclaresFollowsCacheApp(): void
    {
        $this->files->write('cache.yaml', 'framework: { cache: { pools: { cache.rate_limiter: { public: true } } } }');

        self::assertSame(CorralCache::class, $this->inShop('return $container->get("cache.rate_limiter")::class;'));
    }

    public function testAMisspeltSettingIsNamed(): void
    {
        $this->files->write('corral.yaml', 'corral: { policies: { a: { stael: 5 } } }');

        $this->expectExceptionMessageMatches('/Unrecognized option "stael" under "corral.policies.a"/');
        $this->inShop('');
    }

    public function testTheHandWrittenDefinitionsWorkWithAndWithoutTheBundle(): void
    {
        $this->files->write('corral.yaml', Docs::block('symfony.md', 'Without the bundle', 'yaml'));
        $this->files->write('test.yaml', <<<'YAML'
            framework:
                cache:
                    pools:
                        reports: { adapter: cache.adapter.corral, default_lifetime: 1000, public: true }
            YAML);

        foreach ([false, true] as $bundle) {
            $this->server = CorralServer::start();
            $seen = $this->inShop('
                $console("lint:container");
                $reports = $container->get("reports");
                $reports->get("k", fn () => "report", null, $metadata);
                $seen = [$cache::class, $cache->get("k", fn () => "app"), abs($metadata["expiry"] - time() - 990) < 20];
                $console("cache:pool:clear cache.app");
                $seen[] = $container->get("corral")->options->l1Bytes;

                return [...$seen, $cache->hasItem("k"), $reports->hasItem("k")];
            ', $bundle);

            self::assertSame([CorralCache::class, 'app', true, 8 << 20, false, true], $seen);
        }
    }
}
