<?php

declare(strict_types=1);

namespace Corral\Tests\Rpc;

use Corral\Rpc;
use Corral\Tests\Support\Fuzzer;
use Corral\Transport\Status;
use Corral\Transport\StatusException;
use PHPUnit\Framework\TestCase;

final class FastStubsTest extends TestCase
{
    public function testUnknownEnumValuesAreKept(): void
    {
        self::assertSame(99, Rpc\AcquireLeaseResponse::decode("\x08\x63")->outcome);
        self::assertSame(-1, Rpc\AcquireLeaseResponse::decode("\x08" . str_repeat("\xff", 9) . "\x01")->outcome);
    }

    public function testEnumConstantsHaveNoPrefix(): void
    {
        self::assertSame([1, 3, 3], [Rpc\Outcome::HIT, Rpc\FillResult::SUPERSEDED, Rpc\Freshness::STALE_IF_ERROR]);
    }

    public function testAnOptionalZeroIsSentAndAnAbsentOneIsNot(): void
    {
        self::assertSame('', (new Rpc\AcquireLeaseRequest())->encode());
        self::assertSame("\x18\x00", (new Rpc\AcquireLeaseRequest(waitMs: 0))->encode());
    }

    public function testAMessageThatOccursTwiceIsMerged(): void
    {
        $bytes = (new Rpc\GetStaleResponse(new Rpc\Entry(value: 'v', tags: ['a'])))->encode()
            . (new Rpc\GetStaleResponse(new Rpc\Entry(version: 7, tags: ['b'])))->encode();
        $entry = Rpc\GetStaleResponse::decode($bytes)->entry;

        self::assertEquals(new Rpc\Entry('v', version: 7, tags: ['a', 'b']), $entry);
    }

    public function testTheLastMemberOfAOneofWins(): void
    {
        $error = new Rpc\BatchPutResult(error: new Rpc\ItemError(3));
        $bytes = (new Rpc\BatchPutResult(new Rpc\PutResponse(true)))->encode() . $error->encode();

        self::assertEquals($error, Rpc\BatchPutResult::decode($bytes));
    }

    public function testGroupsAndFieldsOfAnotherWireTypeAreSkipped(): void
    {
        self::assertEquals(new Rpc\PutResponse(true), Rpc\PutResponse::decode("\x7b\x10\x05\x7c\x12\x01x\x08\x01"));
    }

    /** @dataProvider unsendable */
    public function testAValueThatItsFieldCannotHoldIsRefusedByName(object $message, string $field): void
    {
        $this->expectExceptionCode(Status::INVALID_ARGUMENT);
        $this->expectExceptionMessage($field);
        $message->encode();
    }

    public static function unsendable(): iterable
    {
        yield [new Rpc\GetStaleRequest(key: "\xff"), 'key is not valid UTF-8'];
        yield [new Rpc\PutRequest(tags: ['a', "\xc3"]), 'tags is not valid UTF-8'];
        yield [new Rpc\AcquireLeaseRequest(poolLimit: 1 << 32), 'pool_limit'];
        yield [new Rpc\AcquireLeaseRequest(maxWaiters: -1), 'max_waiters'];
        yield [new Rpc\Entry(freshness: 1 << 31), 'freshness'];
    }

    /** @dataProvider malformed */
    public function testMalformedBytesAreAnError(string $bytes): void
    {
        $this->expectExceptionCode(Status::INTERNAL);
        Rpc\FillRequest::decode($bytes);
    }

    public static function malformed(): iterable
    {
        yield 'cut number' => ["\x28\x80"];
        yield 'long number' => ["\x28" . str_repeat("\x80", 10) . "\x01"];
        yield 'cut string' => ["\x0a\x05abc"];
        yield 'negative length' => ["\x0a" . str_repeat("\xff", 9) . "\x01"];
        yield 'cut double' => ["\x32\x03\x21ab"];
        yield 'field 0' => ["\x00\x00"];
        yield 'wire type 7' => ["\x7f"];
        yield 'stray end of group' => ["\x7c"];
        yield 'deep groups' => [str_repeat("\x7b", 200) . str_repeat("\x7c", 200)];
    }

    public function testFuzzedBytesDecodeOrFailCleanly(): void
    {
        $fuzzer = new Fuzzer(1);
        $entry = new Rpc\Entry('value', true, PHP_INT_MAX, 1, 300, tags: ['a', 'b']);
        $seeds = [
            new Rpc\BatchAcquireLeaseResponse([
                new Rpc\BatchAcquireLeaseResult(new Rpc\AcquireLeaseResponse(3, $entry, 'token')),
                new Rpc\BatchAcquireLeaseResult(error: new Rpc\ItemError(11, 'large')),
            ]),
            new Rpc\FillRequest('n', 'k', policy: new Rpc\Policy(1000, jitter: 0.5)),
        ];
        $outcomes = [];
        for ($round = 0; $round < 20_000; $round++) {
            $seed = $seeds[$round % 2];
            try {
                $seed::decode($fuzzer->mutate($seed->encode()));
                $outcomes[Status::OK] = true;
            } catch (StatusException $failure) {
                $outcomes[$failure->getCode()] = true;
            }
        }

        self::assertEqualsCanonicalizing([Status::OK, Status::INTERNAL], array_keys($outcomes));
    }
}
