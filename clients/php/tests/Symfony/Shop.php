<?php

declare(strict_types=1);

namespace Corral\Tests\Symfony;

use Symfony\Bundle\FrameworkBundle\FrameworkBundle;
use Symfony\Component\Config\Loader\LoaderInterface;
use Symfony\Component\HttpKernel\Kernel;

/** A Symfony application that is configured by the YAML files in a directory. */
final class Shop extends Kernel
{
    public function __construct(private readonly string $directory)
    {
        parent::__construct('test' . md5($directory), false);
    }

    /** @return iterable<FrameworkBundle> */
    public function registerBundles(): iterable
    {
        return [new FrameworkBundle()];
    }

    public function registerContainerConfiguration(LoaderInterface $loader): void
    {
        $loader->load("$this->directory/*.yaml", 'glob');
    }

    public function getProjectDir(): string
    {
        return $this->directory;
    }
}
