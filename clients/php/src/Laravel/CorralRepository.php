<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Illuminate\Cache\Repository;

/** What Cache::store() returns for the "corral" driver. */
final class CorralRepository extends Repository
{
    use Remembers;
}
