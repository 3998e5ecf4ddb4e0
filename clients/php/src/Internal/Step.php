<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Rpc\AcquireLeaseResponse;
use Corral\Rpc\Freshness;
use Corral\Rpc\Outcome;

/**
 * What a want does after an AcquireLease answer. conformance/vectors/answers.json pins the rule for every client.
 *
 * @internal
 */
enum Step: string
{
    case Serve = 'serve';
    case ServeAndRefresh = 'serve_and_refresh';
    case Rebuild = 'rebuild';
    case Pass = 'pass';
    case Reject = 'reject';
    case Wait = 'wait';
    case Busy = 'busy';
    case Failing = 'failing';
    case Error = 'error';

    /** After this many entries that do not decode, another writer is using another codec: stop competing. */
    private const MAX_REJECTED = 3;

    /**
     * @param bool $usable the answer has an entry, and it decodes
     * @param int $rejected how many of the want's earlier entries did not decode
     * @param bool $waitedOut as waitedOut() says
     * @param bool $spare the entry will not do as a part, so any further call requires a fresh one
     */
    public static function after(
        AcquireLeaseResponse $answer,
        bool $usable,
        int $rejected,
        bool $waitedOut,
        bool $spare = false,
    ): self {
        // The server offers a stale-if-error entry whenever it stops waiting, so having one does not show an error.
        $servable = $usable && !$spare && $answer->entry->freshness !== Freshness::STALE_IF_ERROR;

        return match ($answer->outcome) {
            Outcome::GRANTED => $servable ? self::ServeAndRefresh : self::Rebuild,
            Outcome::HIT, Outcome::STALE => match (true) {
                $answer->entry === null => self::Error,
                !$usable => $rejected < self::MAX_REJECTED ? self::Reject : self::Pass,
                default => $servable || $waitedOut || $answer->failure !== null ? self::Serve : self::Wait,
            },
            Outcome::BUSY => $waitedOut ? self::Busy : self::Wait,
            Outcome::FAILING => self::Failing,
            Outcome::PASS => self::Pass,
            default => self::Error,
        };
    }

    /**
     * Whether the server waited for as long as the fetch was willing to, which makes its answer final.
     *
     * @param bool $batchGranted a key of the same call was granted, which makes the server return without waiting
     */
    public static function waitedOut(int $waitMs, int $patienceMs, bool $batchGranted): bool
    {
        return $waitMs >= $patienceMs && !$batchGranted;
    }
}
