<?php

declare(strict_types=1);

namespace Corral;

/** Where a Result came from. */
enum Source: string
{
    /** A copy on this host. */
    case L1 = 'l1';
    /** A fresh entry, perhaps after waiting for another caller's rebuild. */
    case Hit = 'hit';
    /** An entry past its fresh time, served while it is rebuilt or in place of an error. */
    case Stale = 'stale';
    /** This caller's loader, under the lease. */
    case Rebuilt = 'rebuilt';
    /** This caller's loader, without a lease, because the last result could not be stored. */
    case Pass = 'pass';
    /** This caller's loader, because Corral is away. */
    case Fallback = 'fallback';
    /** The caller's $fallback, in place of a RetryLaterException. */
    case FallbackValue = 'fallback_value';
}
