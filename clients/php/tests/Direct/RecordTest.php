<?php

declare(strict_types=1);

namespace Corral\Tests\Direct;

use Corral\Internal\Direct\Record;
use Corral\Tests\Support\Fuzzer;
use PHPUnit\Framework\TestCase;

final class RecordTest extends TestCase
{
    public function testNamesAreTheServers(): void
    {
        foreach (self::cases('store-names') as $case) {
            $record = Record::name("$case[namespace]:$case[key]");
            $ledger = Record::name($case['namespace'], 'ledger:');

            self::assertSame(
                [$case['record'], $case['record_slot'], $case['ledger'], $case['ledger_slot']],
                [$record, Record::slot($record), $ledger, Record::slot($ledger)],
            );
        }
    }

    public function testTheRuleIsTheServers(): void
    {
        foreach (self::cases('direct-reads') as $case) {
            $served = self::served(hex2bin($case['m_hex']), $case);
            if ($case['entry'] !== null && !$case['may_refresh']) {
                $case['entry']['rebuild_ms'] = 0;
            }

            $expected = $case['entry'] === null ? null : $case['entry'] + ['as_part' => $case['as_part']];

            self::assertSame($expected, $served, $case['name']);
        }
    }

    public function testAScoreThatIsNoNumberVouchesForNothing(): void
    {
        $case = array_column(self::cases('direct-reads'), null, 'name')['tags that were never invalidated'];
        $case['ledger']['h:café'] = 'inf';

        self::assertNull(self::served(hex2bin($case['m_hex']), $case));
    }

    public function testARecordThatNoServerWouldWriteIsLeftToOne(): void
    {
        $value = "\x09version!\x10\x01\x20\x01\x28\x7f";
        $served = static fn (string $body): bool => null !== self::served(
            "revision$body}" . strrev(hash('crc32c', $body, true)),
            ['v' => 'x', 'now_ms' => 2],
        );

        self::assertTrue($served("\x28\x01\x32\x0f$value"));
        self::assertFalse($served("\x28\x00\x32\x0f$value"), 'never filled');
        self::assertFalse($served("\x28\x01\x32\x0d$value\x70\x01"), 'a value that ends before its numbers do');
        self::assertFalse($served("\x28\x01\x32\x0f$value\x20\x02"), 'a fence after the value');
        self::assertFalse($served("\x28\x01\x32\x11$value\x28\x01"), 'a second fresh time');
        self::assertFalse($served("\x28\x01\x32\x0f$value\x3a\x05"), 'a lease that is cut short');
    }

    /** Under a right checksum any bytes reach the decoder, which must then neither warn nor throw. */
    public function testDamageIsNeverServedAndNeverAnError(): void
    {
        $fuzzer = new Fuzzer(14);
        $cases = array_values(array_filter(self::cases('direct-reads'), static fn (array $case) => $case['entry']));
        for ($round = $served = 0; $round < 20000; $round++) {
            $case = $fuzzer->pick($cases);
            $meta = hex2bin($case['m_hex']);
            $body = $fuzzer->mutate(substr($meta, 8, -5));
            $damaged = substr($meta, 0, 8) . $body . substr($meta, -5);
            if ($damaged !== $meta && self::served($damaged, $case) !== null) {
                self::fail('served ' . bin2hex($damaged));
            }
            $served += (int) self::served(substr($damaged, 0, -4) . strrev(hash('crc32c', $body, true)), $case);
        }

        self::assertGreaterThan(100, $served);
    }

    /**
     * @param array<string, mixed> $case
     * @return array<string, mixed>|null
     */
    private static function served(string $meta, array $case): ?array
    {
        $entry = Record::entry(['m' => $meta, 'v' => $case['v'] ?? false, 'V' => false], $case['now_ms'], $about);
        $scores = array_map(
            static fn (string $member) => isset($case['ledger'][$member]) ? (string) $case['ledger'][$member] : false,
            Record::members($entry->tags ?? []),
        );

        return $entry === null || ($entry->tags !== [] && !Record::ledgerAllows($about, $scores)) ? null : [
            'age_ms' => $entry->ageMs,
            'counter' => $entry->counter,
            'fresh_for_ms' => $entry->freshForMs,
            'not_found' => $entry->notFound,
            'rebuild_ms' => $entry->rebuildMs,
            'stale_for_ms' => $entry->staleForMs,
            'stale_if_error_for_ms' => $entry->staleIfErrorForMs,
            'tags' => $entry->tags,
            'version' => (string) $entry->version,
            'as_part' => $entry->provisionalMs === null,
        ];
    }

    /** @return list<array<string, mixed>> */
    private static function cases(string $name): array
    {
        return json_decode(file_get_contents(dirname(__DIR__, 4) . "/conformance/vectors/$name.json"), true)['cases'];
    }
}
