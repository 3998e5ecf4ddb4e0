<?php

declare(strict_types=1);

namespace Corral\Tests\Symfony;

use Corral\Policy;
use Corral\Symfony\CorralCache;
use Corral\Symfony\LeasedChain;
use Symfony\Component\Cache\Adapter\ArrayAdapter;
use Symfony\Component\Cache\Adapter\ProxyAdapter;
use Symfony\Contracts\Cache\CacheInterface;
use Symfony\Contracts\Cache\ItemInterface;

final class PartsTest extends SymfonyTestCase
{
    private CorralCache $pages;
    private CorralCache $products;
    private int $price = 10;

    protected function setUp(): void
    {
        parent::setUp();
        $this->products = $this->pool('products', 3600, ['' => new Policy(stale: 600)]);
        $this->pages = $this->pool('pages', 3600, [
            'page' => new Policy(inheritTags: true),
            'ending' => new Policy(endWithParts: true),
        ]);
    }

    public function testACallbackNeverBuildsOnAnInvalidatedValue(): void
    {
        $chain = new LeasedChain([new ArrayAdapter(), $this->products]);
        $reads = [
            'get' => fn () => $this->product(),
            'getItem' => fn () => $this->products->getItem('product')->get() ?? $this->price,
            'chain' => fn () => $this->product($chain),
            'chain item' => fn () => $chain->getItem('product')->get() ?? $this->price,
            'chain items' => fn () => [...$chain->getItems(['product'])]['product']->get() ?? $this->price,
            'chain has' => fn () => $chain->hasItem('product') ? 0 : $this->price,
        ];
        foreach ($reads as $how => $read) {
            $chain->delete('product');
            $this->product($chain);
            $this->reprice();

            self::assertSame($this->price, $this->pages->get($how, $read), $how);
        }
    }

    public function testTagsAreInheritedOnlyByPolicy(): void
    {
        $this->product();
        foreach (['page', 'plain'] as $key) {
            $this->pages->get($key, fn () => $this->product());
            $this->pages->get("$key item", fn () => $this->products->getItem('product')->get());
            $this->pages->get("$key resaved", fn ($item) => $this->pages->save($item->set(0)) ? $this->product() : 0);
        }
        $left = fn (string $key): array => array_map($this->pages->hasItem(...), [$key, "$key item", "$key resaved"]);
        self::assertSame([true, true, true], $left('page'));

        $this->products->invalidateTags(['prices']);

        self::assertSame([[false, false, false], [true, true, true]], [$left('page'), $left('plain')]);
    }

    public function testInheritedTagsShowInTheMetadataAndAreNotSavedAgain(): void
    {
        foreach (['page' => $this->pages, 'page proxied' => new ProxyAdapter($this->pages)] as $key => $pool) {
            $this->pages->get($key, fn (ItemInterface $item) => $item->tag('own') ? $this->product() : 0);
            $item = $pool->getItem($key);
            self::assertSame(['own' => 'own', 'prices' => 'prices'], $item->getMetadata()['tags']);

            $pool->save($item->set('by hand'));
            self::assertSame([], $this->pages->getItem($key)->getMetadata()['tags']);
        }
    }

    public function testAnotherNamespacesPartEndsAPageOnlyByPolicy(): void
    {
        $other = new CorralCache($this->client(namespace: "$this->namespace-2"), '', 100);
        foreach (['plain' => 3600, 'page' => 100, 'ending' => 100] as $key => $seconds) {
            $this->pages->get($key, fn () => $this->product($other));

            self::assertEqualsWithDelta($seconds - 15, $this->client()->peek("$key@pages")->freshFor, 16, $key);
        }
    }

    public function testAPartsSettleTimeEndsAPageAndAChainsCopyOfIt(): void
    {
        $this->client()->invalidate(tags: 'prices', settle: 100);
        $page = fn (ItemInterface $item) => $item->expiresAfter(3600) ? $this->product() : 0;
        $this->pages->get('plain', $page, null, $metadata);

        self::assertEqualsWithDelta(85, $this->client()->peek('plain@pages')->freshFor, 16);
        self::assertEqualsWithDelta(85, $metadata['expiry'] - microtime(true), 16);
    }

    public function testEveryCallerGetsAPageWhileItsInvalidatedPartFailsAndNoneIsStored(): void
    {
        $this->product();
        $this->reprice();
        $chain = new LeasedChain([new ArrayAdapter(), $this->pages]);
        $part = fn () => $this->products->get('product', static fn () => throw new \DomainException('down'));
        foreach (range(1, 5) as $caller) {
            self::assertSame(10, $chain->get('plain', $part), "caller $caller");
        }
        $this->pages->get('resaved', fn ($item) => $this->pages->save($item->set(0)) ? $part() : 0);

        self::assertSame([false, false], [$chain->hasItem('plain'), $chain->hasItem('resaved')]);
    }

    public function testAForcedPageTakesNoExpiredPart(): void
    {
        $this->client()->put('product@products', 9, new Policy(0.001, stale: 600));
        usleep(5000);
        $page = fn () => $this->product();

        self::assertSame([9, 10], [$this->pages->get('plain', $page), $this->pages->get('plain', $page, INF)]);
    }

    public function testTwoCallbacksThatNeedEachOtherBothAnswerAtOnce(): void
    {
        // With this policy a wait that runs out is an exception.
        $start = fn (string $own, string $other) => $this->worker("\$cache = new Corral\Symfony\CorralCache(
            Corral\Client::connect('{$this->server->address}', new Corral\Options('$this->namespace', timeout: 20,
                stateDirectory: '{$this->files->path}', policies: ['' => new Corral\Policy(wait: 20)])));
            echo \$cache->get('$own', function () use (\$cache) {
                echo \"held\\n\";
                fgets(STDIN);

                return \$cache->get('$other', fn () => 'inner');
            });");
        $workers = [$start('author.1', 'book.1'), $start('book.1', 'author.1')];
        array_map(static fn ($worker) => $worker->readLine(), $workers);
        array_map(static fn ($worker) => $worker->writeLine(), $workers);

        self::assertSame(["held\ninner", "held\ninner"], [$workers[0]->output(), $workers[1]->output()]);
    }

    private function product(?CacheInterface $pool = null): int
    {
        return ($pool ?? $this->products)->get('product', fn ($item) => $item->tag('prices') ? $this->price : 0);
    }

    private function reprice(): void
    {
        $this->price++;
        $this->client()->invalidate(tags: 'prices', soft: true);
    }
}
