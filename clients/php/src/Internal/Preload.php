<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Codec;
use Corral\Item;
use Corral\Result;
use Corral\Rpc;
use Corral\Transport;

/**
 * Loads the classes that a path is sure to need. Each web request does so anew, and an autoloader takes three times
 * as long.
 *
 * @internal
 */
final class Preload
{
    private const RPC = __DIR__ . '/../../../../gen/php/fast';

    private const HIT = [
        Reader::class => __DIR__ . '/Reader.php',
        Gateway::class => __DIR__ . '/Gateway.php',
        Breaker::class => __DIR__ . '/Breaker.php',
        L1::class => __DIR__ . '/L1.php',
        EarlyRefresh::class => __DIR__ . '/EarlyRefresh.php',
        Text::class => __DIR__ . '/Text.php',
        Values::class => __DIR__ . '/Values.php',
        Codec::class => __DIR__ . '/../Codec.php',
        Transport\Settings::class => __DIR__ . '/../Transport/Settings.php',
        Transport\Channel::class => __DIR__ . '/../Transport/Channel.php',
        Transport\RequestHeaders::class => __DIR__ . '/../Transport/RequestHeaders.php',
        Transport\Socket::class => __DIR__ . '/../Transport/Socket.php',
        Transport\Connection::class => __DIR__ . '/../Transport/Connection.php',
        Transport\Call::class => __DIR__ . '/../Transport/Call.php',
        Transport\Wire::class => __DIR__ . '/../Transport/Wire.php',
        Rpc\CacheServiceStub::class => self::RPC . '/CacheServiceStub.php',
        Rpc\GetStaleRequest::class => self::RPC . '/GetStaleRequest.php',
        Rpc\GetStaleResponse::class => self::RPC . '/GetStaleResponse.php',
        Rpc\Entry::class => self::RPC . '/Entry.php',
        Rpc\Freshness::class => self::RPC . '/Freshness.php',
    ];

    private const DIRECT_HIT = [
        Reader::class => __DIR__ . '/Reader.php',
        L1::class => __DIR__ . '/L1.php',
        Direct\DirectReader::class => __DIR__ . '/Direct/DirectReader.php',
        Direct\State::class => __DIR__ . '/Direct/State.php',
        Direct\Link::class => __DIR__ . '/Direct/Link.php',
        Direct\Record::class => __DIR__ . '/Direct/Record.php',
        EarlyRefresh::class => __DIR__ . '/EarlyRefresh.php',
        Text::class => __DIR__ . '/Text.php',
        Values::class => __DIR__ . '/Values.php',
        Codec::class => __DIR__ . '/../Codec.php',
        Rpc\Entry::class => self::RPC . '/Entry.php',
        Rpc\Freshness::class => self::RPC . '/Freshness.php',
    ];

    private const REBUILD = [
        Batch::class => __DIR__ . '/Batch.php',
        Journal::class => __DIR__ . '/Journal.php',
        Step::class => __DIR__ . '/Step.php',
        Loading::class => __DIR__ . '/Loading.php',
        Part::class => __DIR__ . '/Part.php',
        Parts::class => __DIR__ . '/Parts.php',
        Item::class => __DIR__ . '/../Item.php',
        Result::class => __DIR__ . '/../Result.php',
        Transport\Dialer::class => __DIR__ . '/../Transport/Dialer.php',
        Transport\Reply::class => __DIR__ . '/../Transport/Reply.php',
        Transport\Stream::class => __DIR__ . '/../Transport/Stream.php',
        Rpc\AcquireLeaseRequest::class => self::RPC . '/AcquireLeaseRequest.php',
        Rpc\AcquireLeaseResponse::class => self::RPC . '/AcquireLeaseResponse.php',
        Rpc\Outcome::class => self::RPC . '/Outcome.php',
        Rpc\HoldLeaseRequest::class => self::RPC . '/HoldLeaseRequest.php',
        Rpc\HoldLeaseResponse::class => self::RPC . '/HoldLeaseResponse.php',
        Rpc\Lease::class => self::RPC . '/Lease.php',
        Rpc\FillRequest::class => self::RPC . '/FillRequest.php',
        Rpc\FillResponse::class => self::RPC . '/FillResponse.php',
        Rpc\FillResult::class => self::RPC . '/FillResult.php',
        Rpc\Policy::class => self::RPC . '/Policy.php',
    ];

    public static function hit(): void
    {
        self::load(self::HIT);
    }

    public static function names(): void
    {
        self::load([Names::class => __DIR__ . '/Names.php']);
    }

    public static function directHit(): void
    {
        self::load(self::DIRECT_HIT);
    }

    public static function rebuild(): void
    {
        self::load(self::REBUILD);
    }

    /** @param array<class-string, string> $files */
    private static function load(array $files): void
    {
        foreach ($files as $class => $file) {
            if (!\class_exists($class, false)) {
                require $file;
            }
        }
    }
}
