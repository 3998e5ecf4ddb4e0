<?php

declare(strict_types=1);

namespace Corral\Tests\Symfony;

use Doctrine\ORM\Mapping as ORM;

#[ORM\Entity, ORM\Table('products')]
class Product
{
    #[ORM\Id, ORM\Column]
    public int $id;

    #[ORM\Column]
    public int $price;
}
