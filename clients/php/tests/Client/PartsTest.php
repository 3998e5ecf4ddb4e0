<?php

declare(strict_types=1);

namespace Corral\Tests\Client;

use Corral\Client;
use Corral\Item;
use Corral\Policy;
use Corral\Result;
use Corral\Source;
use Corral\Tests\Support\CorralServer;
use Corral\Tests\Support\Wait;

/** Values that are built from cached values. The conformance scenarios have more. */
final class PartsTest extends ClientTestCase
{
    private Client $corral;
    private int $price = 10;

    protected function setUp(): void
    {
        parent::setUp();
        $this->corral = $this->client(policies: ['' => new Policy(3600, stale: 600, jitter: 0, beta: 0)]);
    }

    public function testAPageIsRebuiltFromTheNewPartHoweverItsRebuildBegins(): void
    {
        $load = fn (Item $item): int => $item->tag('prices') ? $this->product() : 0;
        $rebuilds = [
            'deferred' => fn () => [$this->corral->remember('page', null, $load), $this->corral->runDeferred()],
            'warmed' => fn () => $this->corral->keepWarm('page', null, $load, 60),
            'forced' => fn () => $this->corral->refresh('page', null, $load),
            'in a batch' => fn () => $this->corral->rememberMany(
                ['page', 'other'],
                new Policy(requireFresh: true),
                static fn (array $keys, array $items): array => array_map($load, $items),
            ),
        ];
        $this->corral->remember('page', null, $load);
        foreach ($rebuilds as $how => $rebuild) {
            $this->reprice();
            $rebuild();

            self::assertSame($this->price, $this->corral->get('page'), $how);
        }
    }

    public function testAPageTakesTheTagsOfItsPartsToAnyDepthHoweverTheyAreRead(): void
    {
        foreach (['get', 'getMany', 'peek', 'batch', 'second'] as $key) {
            $this->corral->put($key, 1, tags: [$key]);
        }
        $page = $this->corral->fetch('page', null, fn (Item $item): array => [
            $item->tag('own', 'get')->key,
            $this->corral->remember('row', null, fn () => $this->product()),
            $this->corral->get('get'),
            $this->corral->getMany(['getMany']),
            $this->corral->peek('peek')->value,
            $this->corral->rememberMany(['batch'], null, self::unused()),
            $this->client()->remember('second', 60, self::unused()),
            $this->corral->remember('none', null, static fn (Item $part) => $part->tag('7')->notFound()),
            $this->corral->remember('unstored', null, static fn (Item $part) => $part->tag('u')->doNotStore()->key),
            $this->corral->refresh('forced', null, static fn (Item $part) => $part->tag('f')->key)->value,
        ]);
        $tags = ['own', 'get', 'prices', 'getMany', 'peek', 'batch', 'second', '7', 'u', 'f'];

        self::assertSame([$tags, $tags], [$page->tags, $this->corral->peek('page')->tags]);
        $this->corral->invalidate(tags: 'prices');
        self::assertSame([], $this->corral->getMany(['page', 'row']));
    }

    public function testWhatIsReadApartWarmedOrRefreshedLaterIsNoPart(): void
    {
        $this->product();
        $this->reprice();
        $this->expire('old');
        $page = $this->corral->fetch('page', null, fn (): array => [
            $this->corral->apart($this->product(...)),
            $this->corral->apart(fn () => $this->corral->remember('old', null, fn (Item $it) => $it->tag('t')->key)),
            $this->corral->keepWarm('warm', null, fn (Item $item) => $item->tag('warm')->key, 60),
            $this->corral->runDeferred(),
        ]);

        self::assertSame([[10, 'expired', true, 2], [], Source::Rebuilt], [$page->value, $page->tags, $page->source]);
    }

    public function testAPlainReadOfAnInvalidatedPartMisses(): void
    {
        $this->product();
        $this->reprice();
        $this->expire('old');
        $read = fn (): array => array_keys($this->corral->peekMany(['product', 'old']));

        self::assertSame([['product', 'old'], ['old']], [$read(), $this->corral->remember('page', null, $read)]);
    }

    public function testAMerelyExpiredPartServesUnlessThePageNeedsAFreshOne(): void
    {
        $read = fn (): string => $this->corral->remember('old', null, static fn () => 'new');
        $deep = fn (): string => $this->corral->remember(uniqid(), null, $read);
        $pages = [
            ['expired', fn () => $this->corral->remember('plain', null, $read)],
            ['new', fn () => $this->corral->remember('fresh', new Policy(requireFresh: true), $deep)],
            ['new', fn () => $this->corral->refresh('forced', null, $deep)->value],
            ['new', fn () => $this->corral->remember('ending', new Policy(endWithParts: true), $read)],
            ['new', fn () => $this->client(namespace: "$this->namespace-2")->remember('foreign', 60, $read)],
        ];
        foreach ($pages as $number => [$expected, $page]) {
            $this->expire('old');

            self::assertSame($expected, $page(), "page $number");
        }
    }

    public function testAPageFromAnInvalidatedPartWhoseOriginFailsIsNeverStored(): void
    {
        $this->product();
        $this->reprice();
        $part = fn () => $this->corral->remember('product', null, static fn () => throw new \DomainException('down'));
        // By the third time the part's rebuilds are paused.
        foreach (['a', 'b', 'c'] as $key) {
            $page = $this->corral->fetch($key, null, fn () => $this->corral->remember("row $key", null, $part));

            self::assertSame([10, Source::Stale, 0], [$page->value, $page->source, $page->version]);
            self::assertSame([], $this->corral->peekMany([$key, "row $key"]));
        }
    }

    public function testAPageWaitsForAnotherCallersRebuildOfAnInvalidatedPart(): void
    {
        $this->product();
        $this->reprice();
        $holder = $this->php('$corral->refresh("product", 60, fn () => [mark("held"), await("go"), 11][2]);');
        $this->await('held');
        $hasty = $this->corral->fetch('hasty', null, fn () => $this->product(new Policy(wait: 0.02)));
        $page = $this->php('echo $corral->remember("page", 60, fn () => $corral->remember("product", 60, "abs"));');
        // This one's first read missed, so it learns of the old value from a call that would have waited.
        $late = $this->php('echo $corral->remember("late", 60, fn ()
            => $corral->halves()->miss("product", hrtime(true), null, new Policy(60), "abs")->value);');
        CorralServer::awaitWaiters(2, $this->server);
        $this->mark('go');

        self::assertSame([10, Source::Stale], [$hasty->value, $hasty->source]);
        self::assertSame(['11', '11', ''], [$page->output(), $late->output(), $holder->output()]);
    }

    public function testAPageEndsWithItsPartsOnlyOnRequestOrWhereItCannotTakeTheirTags(): void
    {
        $elsewhere = $this->client(namespace: "$this->namespace-2");
        $elsewhere->put('part', 1, new Policy(100, jitter: 0), ['theirs']);
        $this->corral->put('part', 1, 100);
        $this->corral->put('many', 1, 100, array_map(strval(...), range(1, 10_000)));
        $page = fn (string $key, ?Policy $policy, \Closure $read): Result
            => $this->corral->fetch($key, $policy, static fn (Item $item) => [$item->tag('own')->key, $read()]);
        $pages = [
            'plain' => [3600, $page('plain', null, fn () => $this->corral->get('part'))],
            'ending' => [100, $page('ending', new Policy(endWithParts: true), fn () => $this->corral->get('part'))],
            'foreign' => [100, $page('foreign', null, static fn () => $elsewhere->get('part'))],
            'overfull' => [100, $page('overfull', null, fn () => $this->corral->get('many'))],
            'on ending' => [3600, $page('on ending', null, fn () => $this->corral->get('ending'))],
            'on foreign' => [100, $page('on foreign', null, fn () => $this->corral->get('foreign'))],
            'on overfull' => [100, $page('on overfull', null, fn () => $this->corral->get('overfull'))],
        ];
        foreach ($pages as $name => [$seconds, $result]) {
            self::assertEqualsWithDelta($seconds - 15, $result->freshFor, 16, $name);
            self::assertSame(['own'], $result->tags, $name);
        }
    }

    public function testAPartsSettleTimeEndsThePage(): void
    {
        $this->corral->invalidate('product', settle: 100);
        foreach (['rebuilt', 'hit'] as $key) {
            $this->corral->remember($key, null, fn () => $this->product());
            $outer = $this->corral->fetch("on $key", null, fn () => $this->corral->get($key));

            self::assertEqualsWithDelta(85, $outer->freshFor, 16, $key);
        }
    }

    public function testAPartThatIsLoadedWithAPassStillEndsWithItsSettleTime(): void
    {
        $this->corral->invalidate('product', settle: 100);
        $this->corral->remember('product', null, static fn (Item $item) => $item->doNotStore(60)->key);

        self::assertEqualsWithDelta(85, $this->corral->fetch('page', null, fn () => $this->product())->freshFor, 16);
    }

    public function testAPartsNotFoundIsNotCachedAsThePagesAndStartsNoBackOff(): void
    {
        $part = fn (): mixed => $this->corral->remember('product', null, static fn (Item $item) => $item->notFound());
        foreach (range(1, 4) as $attempt) {
            self::assertFalse($this->corral->fetch('page', null, $part)->found, "attempt $attempt");
        }
        $this->corral->remember('own', null, static fn (Item $item) => $part() ?? $item->notFound());
        $this->corral->remember('empty', null, static fn () => [$part()]);

        self::assertSame(['own', 'empty'], array_keys($this->corral->peekMany(['page', 'own', 'empty'])));
    }

    public function testAPageThatShowsADeepPartAsMissingEndsWithThatNotFound(): void
    {
        $part = fn (): mixed => $this->corral->remember('product', null, static fn (Item $item) => $item->notFound());
        $load = fn (): array => [$this->corral->remember('row', null, $part)];

        self::assertLessThan(31, $this->corral->fetch('page', new Policy(endWithParts: true), $load)->freshFor);
    }

    public function testALongTagCountsOnceInBothOfItsForms(): void
    {
        $this->corral->put('part', 1, tags: [$long = str_repeat('t', 2000)]);
        $page = $this->corral->fetch('page', null, fn (Item $item) => $item
            ->tag($long, ...$this->corral->peek('part')->tags)->key);

        self::assertCount(1, $this->corral->peek('page')->tags ?? []);
        self::assertCount(1, $page->tags);
    }

    public function testALoaderThatCorralIsAwayForStillShowsItsPartsTags(): void
    {
        $this->server = CorralServer::start();
        $this->corral = $this->client(policies: ['' => new Policy(60)]);
        $this->server->kill();
        $page = $this->corral->fetch('page', null, fn () => $this->product());

        self::assertSame([Source::Fallback, ['prices']], [$page->source, $page->tags]);
    }

    public function testLoadersInFibersKeepTheirOwnParts(): void
    {
        $this->corral->put('part a', 1, tags: ['a']);
        $this->corral->put('part b', 1, tags: ['b']);
        $fibers = array_map(fn (string $key) => new \Fiber(fn () => $this->corral->fetch(
            $key,
            null,
            fn () => [\Fiber::suspend(), $this->corral->get("part $key")],
        )->tags), ['a', 'b']);
        array_map(static fn (\Fiber $fiber) => $fiber->start(), $fibers);
        array_map(static fn (\Fiber $fiber) => $fiber->resume(), $fibers);

        self::assertSame([['a'], ['b']], array_map(static fn (\Fiber $fiber) => $fiber->getReturn(), $fibers));
    }

    public function testAFiberThatIsAbandonedInsideALoaderLeavesNothingBehind(): void
    {
        $worker = $this->php('$fiber = new Fiber(fn () => $corral->remember("page", 60, fn () => Fiber::suspend()));
            $fiber->start();
            unset($fiber);
            echo $corral->remember("page", 60, fn () => "next request");');

        self::assertSame('next request', $worker->output());
    }

    /**
     * @testWith ["$corral->remember($other, 60, fn () => 'inner')"]
     *           ["$corral->rememberMany([$other, 'x'], 60, fn ($keys) => array_fill_keys($keys, 'inner'))[$other]"]
     *           ["$corral->apart(fn () => $corral->remember($other, 60, fn () => 'inner'))"]
     */
    public function testTwoLoadersThatNeedEachOtherBothAnswer(string $read): void
    {
        $start = fn (string $own, string $other) => $this->php("\$other = '$other';
            echo \$corral->remember('$own', 60, fn () => [mark('held'), await('held', 2), $read][2]);");
        $workers = [$start('author:1', 'book:1'), $start('book:1', 'author:1')];

        self::assertSame(['inner', 'inner'], [$workers[0]->output(), $workers[1]->output()]);
    }

    private function product(?Policy $policy = null): int
    {
        return $this->corral->remember('product', $policy, fn (Item $item) => $item->tag('prices') ? $this->price : 0);
    }

    private function reprice(): void
    {
        $this->price++;
        $this->corral->invalidate(tags: 'prices', soft: true);
    }

    private function expire(string $key): void
    {
        $this->corral->put($key, 'expired', 0.001);
        Wait::until('its expiry', fn () => $this->corral->peek($key)->source === Source::Stale);
    }
}
