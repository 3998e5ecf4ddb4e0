<?php

declare(strict_types=1);

require __DIR__ . '/../vendor/autoload.php';

$kernel = new App\Kernel('dev', true);
$request = Symfony\Component\HttpFoundation\Request::createFromGlobals();
$kernel->terminate($request, $kernel->handle($request)->send());
