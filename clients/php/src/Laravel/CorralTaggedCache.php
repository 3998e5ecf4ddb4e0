<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Illuminate\Cache\TaggedCache;

/** What Cache::tags() returns. Its store adds the tags to every key and entry. */
final class CorralTaggedCache extends TaggedCache
{
    use Remembers;

    public function clear(): bool
    {
        return $this->flush();
    }

    /** The key as Corral knows it. */
    public function taggedItemKey($key): string
    {
        return $this->store->keys->stored($key);
    }

    protected function itemKey($key): string
    {
        return Keys::text($key);
    }
}
