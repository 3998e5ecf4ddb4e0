<?php

// Loads google/protobuf and grpc/grpc from the include path, as Composer would from vendor/.

declare(strict_types=1);

spl_autoload_register(static function (string $class): void {
    $file = stream_resolve_include_path(strtr($class, '\\', '/') . '.php');
    if ($file !== false && preg_match('/^(Google|GPBMetadata|Grpc)\\\\/', $class) === 1) {
        require $file;
    }
});
