<?php

declare(strict_types=1);

namespace Corral\Tests\Client;

use Corral\Codec;
use Corral\Exception\CodecException;
use Corral\Internal\EarlyRefresh;
use Corral\Internal\Heartbeats;
use Corral\Internal\Outbox;
use Corral\Internal\Part;
use Corral\Internal\Parts;
use Corral\Internal\Step;
use Corral\Internal\Text;
use Corral\Internal\Values;
use Corral\Options;
use Corral\Policy;
use Corral\Rpc;
use PHPUnit\Framework\TestCase;

/** The rules that every client decides alike, against the vectors in conformance/vectors. */
final class VectorsTest extends TestCase
{
    private const MS = 1_000_000;

    public function testOutboxRowsArePlainAscii(): void
    {
        foreach (self::cases('outbox') as $name => $case) {
            $what = [$case->keys ?? [], $case->tags ?? [], $case->all ?? false, $case->soft ?? false];
            $settle = ($case->settle_ms ?? 0) / 1e3;
            foreach (['pgsql' => $case->postgres, 'mysql' => $case->mysql] as $driver => $rows) {
                $inserts = Outbox::inserts($driver, new Options('shop'), ...$what, settle: $settle);

                self::assertSame($rows, explode(' VALUES ', implode(';', $inserts), 2)[1], $name);
            }
        }
    }

    public function testEachAnswerHasItsNextStep(): void
    {
        foreach (self::cases('answers') as $name => $case) {
            $answer = new Rpc\AcquireLeaseResponse(
                outcome: constant(Rpc\Outcome::class . "::$case->outcome"),
                failure: isset($case->failure) ? new Rpc\Failure('down') : null,
            );
            if (isset($case->entry)) {
                $answer->entry = new Rpc\Entry(freshness: constant(Rpc\Freshness::class . "::$case->entry"));
            }
            $usable = isset($case->entry) && !($case->undecodable ?? false);
            $waitedOut = Step::waitedOut($case->wait_ms, $case->patience_ms, $case->batch_granted ?? false);
            $step = Step::after($answer, $usable, $case->rejected ?? 0, $waitedOut);

            self::assertSame($case->next, $step->value, $name);
        }
    }

    public function testOnlySomeEntriesWillDoAsParts(): void
    {
        foreach (self::cases('parts', 'entries') as $name => $case) {
            $freshness = constant(Rpc\Freshness::class . "::$case->entry");
            $entry = new Rpc\Entry(freshness: $freshness, expired: $case->expired);

            self::assertSame($case->suits, self::suits($case, $entry), $name);
            self::assertSame($case->spoils, Part::of($entry)->spoiled, $name);
        }
        foreach (self::cases('parts', 'answers') as $name => $case) {
            $answer = new Rpc\AcquireLeaseResponse(
                outcome: constant(Rpc\Outcome::class . "::$case->outcome"),
                entry: new Rpc\Entry(freshness: Rpc\Freshness::STALE, expired: $case->expired),
                failure: $case->failure ? new Rpc\Failure('down') : null,
            );
            $waitedOut = Step::waitedOut($case->wait_ms, $case->patience_ms, false);
            $step = Step::after($answer, true, 0, $waitedOut, !self::suits($case, $answer->entry));

            self::assertSame($case->next, $step->value, $name);
        }
    }

    public function testPartsShapeTheFill(): void
    {
        foreach (self::cases('parts', 'fills') as $name => $case) {
            $parts = new Parts('here', [$policy = new Policy(endWithParts: $case->end_with_parts ?? false)]);
            foreach ($case->parts as $part) {
                $tags = isset($part->numbered_tags)
                    ? array_map(static fn (int $n) => str_pad("$n", $part->tag_bytes), range(1, $part->numbered_tags))
                    : $part->tags ?? [];
                $described = new Part($tags, $part->fresh_ms, $part->provisional_ms ?? INF, $part->spoils ?? false);
                $parts->add($described, empty($part->foreign) ? 'here' : 'elsewhere');
            }
            $whole = $parts->whole($case->own, $policy);
            $fill = $whole->limit(new Rpc\FillRequest(policy: new Rpc\Policy(3_600_000), tags: $case->own), 0);

            self::assertSame(
                [$case->spoiled ?? false, $case->inherited_tags, $case->ttl_ms],
                [$whole->spoiled, $fill->inheritedTags, $fill->policy->ttlMs],
                $name,
            );
            self::assertSame($case->provisional_ms === 0 ? 1 : $case->provisional_ms, $fill->provisionalMs, $name);
            self::assertSame($case->own, array_slice($fill->tags, 0, count($case->own)), $name);
            $case->tags === null || self::assertEqualsCanonicalizing($case->tags, $fill->tags, $name);
        }
    }

    public function testADrawDecidesAnEarlyRefresh(): void
    {
        foreach (self::cases('early-refresh') as $name => $case) {
            $due = EarlyRefresh::due($case->fresh_for_ms, $case->rebuild_ms, $case->beta, $case->draw);
            self::assertSame($case->due, $due, $name);
        }
        foreach (self::cases('early-refresh', 'copies') as $name => $case) {
            $from = EarlyRefresh::drawsFromMs($case->fresh_for_ms, $case->rebuild_ms, $case->beta);
            self::assertSame((float) $case->draws_from_ms, $from, $name);
        }
    }

    public function testAHeartbeatIsTrustedFromItsProbe(): void
    {
        foreach (self::cases('heartbeats') as $name => $case) {
            $until = Heartbeats::trustedUntil($case->stream_age_ms * self::MS, $case->received_ms * self::MS);
            self::assertSame($case->trusted_until_ms * self::MS, $until, $name);
        }
        foreach (self::cases('heartbeats', 'streams') as $name => $case) {
            $now = $case->age_ms * self::MS;
            $replace = Heartbeats::tooOld($now) || Heartbeats::silent($now, $now - $case->silent_ms * self::MS);
            self::assertSame($case->replace, $replace, $name);
        }
    }

    public function testANameThatTheServerWouldRefuseIsSentAsItsDigest(): void
    {
        foreach (self::cases('names') as $name => $case) {
            $key = str_repeat($case->text ?? hex2bin($case->hex), $case->repeat ?? 1);
            self::assertSame($case->digest ?? $key, Text::name($key), $name);
        }
    }

    public function testValuesShareOneEnvelope(): void
    {
        foreach (self::cases('compression') as $name => $case) {
            try {
                $value = bin2hex(Values::unwrap(hex2bin($case->stored_hex)));
            } catch (CodecException) {
                $value = null;
            }
            self::assertSame($case->value_hex, $value, $name);
            if ($case->written ?? false) {
                $stored = Values::encode(hex2bin($value), new Policy(codec: Codec::raw()));
                self::assertSame($case->stored_hex, bin2hex($stored), $name);
            }
        }
    }

    private static function suits(\stdClass $case, Rpc\Entry $entry): bool
    {
        $policy = new Policy(endWithParts: $case->use === 'limit');

        return $case->use === 'whole' || (new Parts('', [$policy], $case->use === 'fresh_part'))->takes($entry, '');
    }

    /** @return non-empty-array<string, \stdClass> by name */
    private static function cases(string $file, string $list = 'cases'): array
    {
        $text = file_get_contents(dirname(__DIR__, 4) . "/conformance/vectors/$file.json");
        $cases = array_column(json_decode($text, flags: JSON_THROW_ON_ERROR)->$list, null, 'name');
        self::assertNotEmpty($cases);

        return $cases;
    }
}
