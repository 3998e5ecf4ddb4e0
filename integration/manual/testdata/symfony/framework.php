<?php

declare(strict_types=1);

require_once 'Symfony/Bundle/FrameworkBundle/autoload.php';
require_once 'Symfony/Component/Console/autoload.php';
require_once 'Symfony/Component/Yaml/autoload.php';
// Debian's autoloader does not know this class.
require_once 'Symfony/Component/Cache/Traits/ValueWrapper.php';
