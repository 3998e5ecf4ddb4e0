<?php

declare(strict_types=1);

namespace Corral\Symfony\DependencyInjection;

use Symfony\Component\Config\Definition\Builder\NodeBuilder;
use Symfony\Component\Config\Definition\Builder\TreeBuilder;
use Symfony\Component\Config\Definition\ConfigurationInterface;

/**
 * The settings under "corral:". Each is an argument of Options, Tls or Policy, which hold the defaults and limits.
 *
 * @internal
 */
final class Configuration implements ConfigurationInterface
{
    private const OPTIONS = [
        'timeout' => 'float', 'max_fallbacks' => 'integer', 'l1_bytes' => 'integer', 'state_directory' => 'scalar',
        'client_name' => 'scalar',
    ];
    private const TLS = [
        'ca_file' => 'scalar', 'cert_file' => 'scalar', 'key_file' => 'scalar', 'server_name' => 'scalar',
    ];
    private const POLICY = [
        'ttl' => 'float', 'stale' => 'float', 'stale_if_error' => 'float', 'jitter' => 'float', 'beta' => 'float',
        'wait' => 'float', 'max_hold' => 'float', 'max_waiters' => 'integer', 'pool' => 'scalar',
        'pool_limit' => 'integer', 'require_fresh' => 'boolean', 'retry_later' => 'boolean', 'l1' => 'boolean',
        'l1_lifetime' => 'float', 'settle' => 'float', 'compress' => 'boolean', 'inherit_tags' => 'boolean',
        'end_with_parts' => 'boolean',
    ];

    public function getConfigTreeBuilder(): TreeBuilder
    {
        $tree = new TreeBuilder('corral');
        $root = $tree->getRootNode()->children();
        $root->scalarNode('address')->defaultValue('%env(default:corral.default_address:CORRAL_ADDR)%');
        $root->scalarNode('namespace')->defaultValue('%env(default:corral.default_namespace:CORRAL_NAMESPACE)%');
        $root->scalarNode('token')->defaultValue('%env(default::CORRAL_TOKEN)%');
        $root->scalarNode('valkey')->defaultValue('%env(default::CORRAL_VALKEY)%');
        self::add($root, self::OPTIONS);
        $tls = $root->arrayNode('tls')->canBeEnabled();
        $tls->beforeNormalization()->ifString()->then(static fn (string $variable) => ['enabled' => $variable]);
        self::add($tls->children(), self::TLS);
        $policy = $root->arrayNode('policies')->normalizeKeys(false)->useAttributeAsKey('prefix')->arrayPrototype();
        self::add($policy->children(), self::POLICY);
        $policy->children()->enumNode('codec')->values(['serialize', 'json', 'raw']);

        return $tree;
    }

    /** @param array<string, string> $types by name */
    private static function add(NodeBuilder $parent, array $types): void
    {
        foreach ($types as $name => $type) {
            if ($type !== 'float') {
                $parent->node($name, $type);
                continue;
            }
            // Symfony's float node takes 5, but not %env(int:NAME)%.
            $parent->scalarNode($name)->validate()
                ->ifTrue(static fn (mixed $value) => !is_int($value) && !is_float($value))
                ->thenInvalid('Expected a number, %%env(int:NAME)%% or %%env(float:NAME)%%, but got %s.');
        }
    }
}
