<?php

declare(strict_types=1);

namespace Corral\Symfony;

use Corral\Policy;
use Corral\Result;
use Symfony\Component\Cache\CacheItem;
use Symfony\Contracts\Cache\ItemInterface;

/**
 * Fills and reads Symfony's CacheItem. It is final and has no constructor, so pools reach into it, as Symfony's do.
 *
 * @internal
 */
final class Items
{
    public const FOREVER = Policy::FOREVER;

    /** Symfony refuses "@" in a tag, so these cannot be an application's. */
    private const POOL = '@pool:';
    private const VERSION = '@version:';

    public static function poolTag(string $namespace): string
    {
        return self::POOL . $namespace;
    }

    /** @param Result<mixed>|null $hit */
    public static function create(string $key, ?Result $hit = null): CacheItem
    {
        $metadata = $hit === null ? [] : self::metadata($hit);

        return \Closure::bind(static function () use ($key, $hit, $metadata): CacheItem {
            $item = new CacheItem();
            $item->key = $key;
            $item->isTaggable = true;
            $item->isHit = $hit !== null;
            $item->value = $hit?->value;
            $item->metadata = $metadata;

            return $item;
        }, null, CacheItem::class)();
    }

    /** Seconds until the expiry that was set on the item, if one was. */
    public static function lifetime(CacheItem $item): ?float
    {
        $expiry = (fn () => $this->expiry)->call($item);

        return match (true) {
            $expiry === null => null,
            // How Symfony's own wrappers say "never".
            (float) $expiry === 0.0 => self::FOREVER,
            default => min($expiry - microtime(true), self::FOREVER),
        };
    }

    /**
     * A TagAwareAdapter around the pool gives each tag a version, and takes the item for a miss unless it comes back.
     *
     * @return list<string>
     */
    public static function tags(CacheItem $item): array
    {
        $tags = [];
        foreach ((fn () => $this->newMetadata[ItemInterface::METADATA_TAGS] ?? [])->call($item) as $tag => $version) {
            $tags[] = "$tag";
            if ("$version" !== "$tag") {
                $tags[] = self::VERSION . bin2hex("$version") . ":$tag";
            }
        }

        return $tags;
    }

    /**
     * @param Result<mixed> $result
     * @return array<string, mixed>
     */
    public static function metadata(Result $result): array
    {
        $tags = [];
        foreach ($result->tags as $tag) {
            if (preg_match('/^' . self::VERSION . '((?:[\da-f]{2})*):(.+)/s', $tag, $parts) === 1) {
                $tags[$parts[2]] = hex2bin($parts[1]);
            } elseif (!str_starts_with($tag, self::POOL)) {
                $tags[$tag] ??= $tag;
            }
        }
        $expires = $result->version !== 0 && $result->freshFor + $result->age < self::FOREVER * 0.9;

        // A TagAwareAdapter needs the list of tags even if it is empty.
        return [ItemInterface::METADATA_TAGS => $tags]
            + ($expires ? [ItemInterface::METADATA_EXPIRY => microtime(true) + $result->freshFor] : []);
    }
}
