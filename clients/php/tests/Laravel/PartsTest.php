<?php

declare(strict_types=1);

namespace Corral\Tests\Laravel;

use Corral\Result;
use Illuminate\Cache\RateLimiter;
use Illuminate\Support\Facades\Cache;
use Illuminate\Support\Facades\DB;

final class PartsTest extends LaravelTestCase
{
    private const INHERIT = ['policies' => ['page' => ['inherit_tags' => true]]];

    private int $price = 10;

    public function testACallbackNeverBuildsOnAnInvalidatedValue(): void
    {
        $this->boot(['policies' => ['' => ['stale' => 600]]]);
        $tagged = Cache::tags('prices');
        $load = fn (): int => $this->price;
        $reads = [
            'remember' => static fn () => $tagged->remember('product', 60, $load),
            'rememberForever' => static fn () => $tagged->rememberForever('product', $load),
            'flexible' => static fn () => $tagged->flexible('product', [60, 600], $load),
            'get' => static fn () => $tagged->get('product', $load),
            'many' => static fn () => $tagged->many(['product'])['product'] ?? $load(),
            'in a transaction' => static fn () => DB::transaction(fn () => $tagged->remember('product', 60, $load)),
        ];
        foreach ($reads as $how => $read) {
            $tagged->forget('product');
            $old = $this->product();
            $this->reprice();

            self::assertSame([$old, $this->price], [$tagged->get('product'), Cache::remember($how, 60, $read)], $how);
        }
    }

    public function testTagsAreInheritedOnlyByPolicyAndLeaveTheKeyAlone(): void
    {
        $this->boot(self::INHERIT);
        $own = Cache::tags('own');
        foreach (['page', 'plain'] as $key) {
            $own->remember($key, 60, $this->product(...));
            Cache::keepWarm("$key warmed", 60, $this->product(...), 1);
            DB::transaction(fn () => Cache::remember("$key held", 60, $this->product(...)));
            Cache::remember("$key rewritten", 60, fn () => Cache::put("$key rewritten", 0) ? $this->product() : 0);
        }
        $left = static fn (string $key): array
            => [$own->get($key), ...array_values(Cache::many(["$key warmed", "$key held", "$key rewritten"]))];
        self::assertSame([10, 10, 10, 10], $left('page'));

        Cache::tags('prices')->flush();

        self::assertSame([[null, null, null, null], [10, 10, 10, 10]], [$left('page'), $left('plain')]);
    }

    public function testAPartThatATransactionLoadsPassesOnItsTags(): void
    {
        $this->boot(self::INHERIT);
        Cache::remember('page round', 60, fn () => DB::transaction($this->product(...)));
        Cache::tags('prices')->forget('product');
        DB::transaction(fn () => [$this->product(), Cache::remember('page after', 60, $this->product(...))]);

        self::assertSame([['prices'], ['prices']], [self::entry('page round')->tags, self::entry('page after')->tags]);
    }

    public function testAPageThatCatchesAPartsExceptionFollowsWhatThatPartHadRead(): void
    {
        $this->boot(['policies' => ['' => ['inherit_tags' => true]]]);
        Cache::remember('page', 60, $this->refusal(...));
        Cache::remember('held', 60, fn () => DB::transaction($this->refusal(...)));

        self::assertSame([['prices'], ['prices']], [self::entry('page')->tags, self::entry('held')->tags]);
    }

    public function testACommitStoresNothingThatWasBuiltFromAHeldValueThatHasBeenInvalidated(): void
    {
        DB::transaction(function (): void {
            $this->product();
            $this->client()->invalidate(tags: 'prices');
            Cache::tags('prices')->remember('page', 60, $this->product(...));
            Cache::tags('prices')->remember('caught', 60, $this->refusal(...));
        });

        self::assertSame(['page' => null, 'caught' => null], Cache::tags('prices')->many(['page', 'caught']));
    }

    public function testAnotherStoresPartEndsAPageOnlyByPolicy(): void
    {
        $other = ['namespace' => "$this->namespace-2"] + config('cache.stores.corral');
        $policies = [...self::INHERIT['policies'], 'ending' => ['end_with_parts' => 'true']];
        $this->boot(['policies' => $policies], ['cache' => ['stores' => ['other' => $other]]]);
        foreach (['plain' => 3600, 'page' => 100, 'ending' => 100] as $key => $seconds) {
            Cache::remember($key, 3600, static fn () => Cache::store('other')->remember('part', 100, fn () => 1));

            self::assertEqualsWithDelta($seconds - 15, self::entry($key)->freshFor, 16, $key);
        }
    }

    public function testAPartsSettleTimeEndsAPage(): void
    {
        $this->client()->invalidate(tags: 'prices', settle: 100);
        Cache::remember('page', 3600, $this->product(...));
        DB::transaction(fn () => Cache::remember('held', 3600, $this->product(...)));

        self::assertEqualsWithDelta([85, 85], [self::entry('page')->freshFor, self::entry('held')->freshFor], 16);
    }

    public function testEveryCallerGetsAPageWhileItsInvalidatedPartFailsAndNoneIsStored(): void
    {
        $this->product();
        $this->reprice();
        $part = static fn () => Cache::tags('prices')->flexible('product', [60, 90], fn () => throw new \Error('down'));
        foreach (range(1, 5) as $caller) {
            self::assertSame([10, false], Cache::rememberWithWarmth('page', 60, $part), "caller $caller");
        }
        Cache::remember('rewritten', 60, static fn () => Cache::put('rewritten', 0) ? $part() : 0);

        self::assertSame(['page' => null, 'rewritten' => null], Cache::many(['page', 'rewritten']));
    }

    public function testCountersLimitsLocksAndSignalsLeaveAPageCacheable(): void
    {
        $this->boot(['lock_store' => null, 'policies' => ['' => ['inherit_tags' => true, 'end_with_parts' => true]]]);
        Cache::put('illuminate:queue:restart', 1, 5);
        Cache::put('session', 'x', 5);
        Cache::remember('page', 3600, static fn (): array => [
            Cache::get('illuminate:queue:restart'), Cache::increment('views'), Cache::get('views'),
            Cache::touch('session', 5), Cache::get('absent'),
        ]);
        self::assertGreaterThan(3500, self::entry('page')->freshFor);

        $this->boot(['policies' => ['' => ['inherit_tags' => true, 'end_with_parts' => true]]]);
        $limiter = $this->app->make(RateLimiter::class);
        Cache::remember('limited', 3600, static fn (): array
            => [$limiter->hit('k', 5), $limiter->tooManyAttempts('k', 1), Cache::lock('l', 5)->get()]);
        self::assertGreaterThan(3500, self::entry('limited')->freshFor);
    }

    public function testANullFromAPartIsNotKeptAsThePages(): void
    {
        $page = fn (?int $price) => Cache::remember('page', 60, fn () => Cache::remember('part', 60, fn () => $price));

        self::assertSame([null, null, null, 10], [$page(null), $page(null), $page(null), $page(10)]);
    }

    public function testTwoCallbacksThatNeedEachOtherBothAnswerAtOnce(): void
    {
        $start = fn (string $own, string $other) => $this->worker("echo Cache::remember('$own', 60, function () {
            echo \"held\\n\";
            fgets(STDIN);

            return Cache::remember('$other', 60, fn () => 'inner');
        });");
        // With this policy a wait that runs out is an exception.
        $this->boot(['policies' => ['' => ['wait' => 20]]]);
        $workers = [$start('author:1', 'book:1'), $start('book:1', 'author:1')];
        array_map(static fn ($worker) => $worker->readLine(), $workers);
        array_map(static fn ($worker) => $worker->writeLine(), $workers);

        self::assertSame(["held\ninner", "held\ninner"], [$workers[0]->output(), $workers[1]->output()]);
    }

    private function product(): int
    {
        return Cache::tags('prices')->flexible('product', [3600, 7200], fn () => $this->price);
    }

    /** A value that is made of an exception, which a callback threw after it had read the product. */
    private function refusal(): string
    {
        try {
            return Cache::remember('box', 60, fn () => throw new \DomainException("it costs {$this->product()}"));
        } catch (\DomainException $refusal) {
            return $refusal->getMessage();
        }
    }

    private function reprice(): void
    {
        $this->price++;
        $this->client()->invalidate(tags: 'prices', soft: true);
    }

    /** @return Result<mixed> */
    private static function entry(string $key): Result
    {
        return Cache::getStore()->client()->peek($key);
    }
}
