<?php

declare(strict_types=1);

namespace Corral\Tests\Transport;

use Corral\Tests\Support\Fuzzer;
use Corral\Transport\Hpack;
use Corral\Transport\Huffman;
use Corral\Transport\Status;
use Corral\Transport\StatusException;
use PHPUnit\Framework\TestCase;

final class HpackTest extends TestCase
{
    /** The three responses of RFC 7541, appendix C.6: Huffman strings, and a 256-byte table that overflows. */
    private const RESPONSES = [
        '488264025885aec3771a4b6196d07abe941054d444a8200595040b8166e082a62d1bff'
        . '6e919d29ad171863c78f0b97c8e9ae82ae43d3',
        '4883640effc1c0bf',
        '88c16196d07abe941054d444a8200595040b8166e084a62d1bffc05a839bd9ab77ad94e7821dd7f2e6c7b335dfdfcd5b39'
        . '60d5af27087f3672c1ab270fb5291f9587316065c003ed4ee5b1063d5007',
    ];

    public function testLaterBlocksUseWhatEarlierOnesPutInTheTable(): void
    {
        $hpack = new Hpack(256);
        $first = [
            ':status' => '302',
            'cache-control' => 'private',
            'date' => 'Mon, 21 Oct 2013 20:13:21 GMT',
            'location' => 'https://www.example.com',
        ];
        $third = array_replace($first, [
            ':status' => '200',
            'date' => 'Mon, 21 Oct 2013 20:13:22 GMT',
            'content-encoding' => 'gzip',
            'set-cookie' => 'foo=ASDJKHQKBZXOQWEOPIUAXQWEOIU; max-age=3600; version=1',
        ]);

        self::assertSame($first, $hpack->decode(hex2bin(self::RESPONSES[0])));
        self::assertSame([':status' => '307'] + $first, $hpack->decode(hex2bin(self::RESPONSES[1])));
        self::assertSame($third, $hpack->decode(hex2bin(self::RESPONSES[2])));
        self::assertSame(['date' => $third['date']], $hpack->decode("\xc0"));
        $this->expectExceptionMessage('header 65 is not in the HPACK table');
        $hpack->decode("\xc1");
    }

    public function testShrinkingTheTableEmptiesIt(): void
    {
        $hpack = new Hpack(4096);
        self::assertSame(['a' => 'b'], $hpack->decode("\x40\x01a\x01b\xbe"));
        $this->expectExceptionMessage('not in the HPACK table');
        $hpack->decode("\x20\xbe");
    }

    public function testLengthsMayTakeSeveralBytes(): void
    {
        $value = str_repeat('v', 1337);

        self::assertSame(['a' => $value], (new Hpack(0))->decode("\x10\x01a\x7f\xba\x09$value"));
    }

    public function testHuffmanDecodesEveryByte(): void
    {
        // Bytes 0 to 255, as golang.org/x/net/http2/hpack encodes them.
        $encoded = hex2bin(implode([
            'ffc7fffd8fffffe2fffffe3fffffe4fffffe5fffffe6fffffe7fffffe8ffffeafffffff3fffffa7fffffabffffffdfffffeb',
            'fffffecfffffedfffffeefffffefffffff0ffffff1ffffff2fffffffbfffffcffffffd3fffffd7fffffdbfffffdffffffe3f',
            'ffffe7fffffebfffffed4fe3f9ffaffcabf1febfafefe7fdfd2cbb00089969b71d79fb9f7fff20ffbff3ff50ddbd7f061c58',
            'f265cd9f469d5af66dddbf871e5f9cff7ff7fffc3ff9ffe45fff4719242cb34e6e9d68a6a3d7dac426defe3cfaf7fffbfe7f',
            'fbffdffffffcfffe6ffff4bfff9ffffa3fffd3ffff53fffd5ffffb3fffeb7fffdaffffb7ffff73fffeeffffdeffffebffffb',
            'fffffd9ffffdbfffebffffe0ffffeeffffc3ffff8bffff1ffffe4fffee7fffb1ffff97fffd9ffffcdffff9fffffbffffdaff',
            'feeffff4ffffb7fffee7fffe8ffffd3fffdeffffd5fffeeffffbdffffe1fffdfffff7fffff5ffffecffff07fff87fffe0fff',
            'f17fffedffff87ffff77fffeffffeaffff8bfffe3ffff93ffff87fffcbffff37ffff1fffff83ffffe1fffebfffe3ffff3fff',
            'ff2ffffa3ffffd9fffff17ffffc7fffff27ffffdefffffbffffff2fffff8fffffb7fff97fff8fffffe6fffffc1fffff87fff',
            'fe7fffffc5ffffe5fffe4ffff2fffffd1fffff4ffffffefffffe3fffffc9fffff97fffb3ffffcffffb7fffcdffff4ffff9ff',
            'ffd1ffffcffffeaffffafffffddffffeffffff4fffff5fffffabffffa7ffffd7fffff9bffffecfffffb7fffff3fffffe8fff',
            'ffd3fffffabfffff5fffffff7ffffecfffffdbfffffbbfffff7ffffff0fffffbbf',
        ]));

        self::assertSame(implode(array_map(chr(...), range(0, 255))), Huffman::decode($encoded));
    }

    /** @dataProvider malformed */
    public function testAMalformedBlockIsAnError(string $block, string $cause): void
    {
        $this->expectExceptionMessage($cause);
        (new Hpack(0))->decode($block);
    }

    public static function malformed(): iterable
    {
        yield ["\x80", 'header 0 is not'];
        yield ["\x40\x01a\x01b\xbe", 'header 62 is not'];
        yield ["\x21", 'larger than allowed'];
        yield ["\xff\xff\xff\xff\xff\xff\x01", 'too long'];
        yield ["\x00\x01a", 'cut short'];
        yield ["\x00\x01a\x05b", 'cut short'];
        yield ["\x00\x01a\x81\x18", 'badly padded'];
        yield ["\x00\x01a\x82\x1f\xff", 'badly padded'];
        yield ["\x00\x01a\x84\xff\xff\xff\xff", 'end mark'];
    }

    public function testFuzzedBlocksDecodeOrFailCleanly(): void
    {
        $fuzzer = new Fuzzer(2);
        $outcomes = [];
        for ($round = 0; $round < 5000; $round++) {
            $hpack = new Hpack(256);
            try {
                foreach (self::RESPONSES as $index => $block) {
                    $hpack->decode($index === $round % 3 ? $fuzzer->mutate(hex2bin($block)) : hex2bin($block));
                }
                $outcomes[Status::OK] = true;
            } catch (StatusException $failure) {
                $outcomes[$failure->getCode()] = true;
            }
        }

        self::assertEqualsCanonicalizing([Status::OK, Status::INTERNAL], array_keys($outcomes));
    }
}
