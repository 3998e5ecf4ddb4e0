<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Policy;
use Corral\Rpc\Entry;
use Corral\Rpc\Freshness;

/**
 * The cached values that one run of a loader has read, and what they make of its result.
 * conformance/vectors/parts.json pins the rules for every client.
 *
 * @internal
 */
final class Parts
{
    private const MAX_TAGS = 10_000;
    private const MAX_TAG_BYTES = 2 << 20;

    /** @var array<int, Part> those that this process has yet to store */
    public array $unsent = [];

    /** Whether any of them was not found. */
    public bool $notFound = false;

    /** @var array<array-key, string> it stops growing once it is past the limit */
    private array $tags = [];
    private bool $spoiled = false;
    private float $provisionalUntil = INF;

    /** The earliest end of freshness: of all the parts, of those with tags, and of those from another scope. */
    private float $freshUntil = INF;
    private float $taggedUntil = INF;
    private float $foreignUntil = INF;

    /**
     * @param string $scope the deployment and namespace of the loader's keys
     * @param array<Policy> $policies of those keys
     */
    public function __construct(
        private readonly string $scope,
        private readonly array $policies,
        public readonly bool $requireFresh = false,
    ) {
    }

    /** The policy by which a part is read. */
    public function policyOfPart(Policy $policy): Policy
    {
        return $this->requireFresh ? $policy->with(new Policy(requireFresh: true)) : $policy;
    }

    /** Whether an entry will do as a part. If not it is a spare, which is served only in place of an error. */
    public function takes(Entry $entry, string $scope): bool
    {
        if ($entry->freshness === Freshness::FRESH || !$entry->expired || $this->requireFresh) {
            return $entry->freshness === Freshness::FRESH;
        }
        foreach ($this->policies as $policy) {
            // An expired part would leave the result no fresh time.
            if ($policy->endWithParts || ($scope !== $this->scope && self::inherits($policy))) {
                return false;
            }
        }

        return true;
    }

    public function add(Part $part, string $scope): void
    {
        $this->spoiled = $this->spoiled || $part->spoiled;
        $this->notFound = $this->notFound || $part->notFound;
        $this->provisionalUntil = min($this->provisionalUntil, $part->provisionalUntil);
        $this->freshUntil = min($this->freshUntil, $part->freshUntil);
        if ($scope !== $this->scope) {
            $this->foreignUntil = min($this->foreignUntil, $part->freshUntil);
        } elseif ($part->tags !== []) {
            $this->taggedUntil = min($this->taggedUntil, $part->freshUntil);
            // With +=, PHP would copy the whole property for each part.
            foreach (count($this->tags) > self::MAX_TAGS ? [] : $part->tags as $tag) {
                $this->tags[$tag] = $tag;
            }
        }
    }

    /**
     * The loader's result, before its own lifetime counts.
     *
     * @param list<string> $own the tags that the loader gave it
     */
    public function whole(array $own, Policy $policy): Part
    {
        [$tags, $provisional] = [$own, $this->provisionalUntil];
        if (self::inherits($policy)) {
            $all = array_values(array_combine($own, $own) + $this->tags);
            $fit = $all === $own || (count($all) <= self::MAX_TAGS && strlen(implode($all)) <= self::MAX_TAG_BYTES);
            $tags = $fit ? $all : $own;
            $provisional = min($provisional, $this->foreignUntil, $fit ? INF : $this->taggedUntil);
        }
        $fresh = min($provisional, $policy->endWithParts ? $this->freshUntil : INF);

        return new Part($tags, $fresh, $provisional, $this->spoiled);
    }

    /**
     * What passes on from a loader that threw, or that only handed on a part's not-found. The loader around it may
     * make a value of that, which then depends on these parts.
     *
     * @param list<string> $own
     */
    public function withoutValue(array $own, Policy $policy): Part
    {
        return $this->whole($own, $policy->with(new Policy(endWithParts: true)));
    }

    private static function inherits(Policy $policy): bool
    {
        return $policy->inheritTags ?? !$policy->lenient;
    }
}
