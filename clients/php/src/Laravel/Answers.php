<?php

declare(strict_types=1);

namespace Corral\Laravel;

use Corral\Exception\InvalidArgumentException;
use Corral\Internal\Text;
use Illuminate\Auth\Access\AuthorizationException;
use Illuminate\Auth\AuthenticationException;
use Illuminate\Database\RecordNotFoundException;
use Illuminate\Database\RecordsNotFoundException;
use Illuminate\Http\Client\RequestException;
use Illuminate\Http\Exceptions\HttpResponseException;
use Illuminate\Support\ItemNotFoundException;
use Illuminate\Validation\ValidationException;
use Symfony\Component\HttpKernel\Exception\HttpExceptionInterface;

/**
 * The exceptions by which a healthy origin says no.
 *
 * @internal
 */
final class Answers
{
    private const CLASSES = [
        AuthenticationException::class,
        AuthorizationException::class,
        ItemNotFoundException::class,
        RecordNotFoundException::class,
        RecordsNotFoundException::class,
        ValidationException::class,
    ];

    /** @param array<mixed> $classes the application's own */
    public function __construct(private readonly array $classes)
    {
        foreach ($classes as $class) {
            if (!is_string($class) || !(class_exists($class) || interface_exists($class))) {
                $shown = is_string($class) ? Text::quote($class) : get_debug_type($class);

                throw new InvalidArgumentException("the Corral setting \"answers\" lists $shown, which is no class");
            }
        }
    }

    public function include(\Throwable $thrown): bool
    {
        foreach ([...self::CLASSES, ...$this->classes] as $class) {
            if ($thrown instanceof $class) {
                return true;
            }
        }

        return match (true) {
            $thrown instanceof HttpExceptionInterface => $thrown->getStatusCode() < 500,
            $thrown instanceof HttpResponseException => $thrown->getResponse()->getStatusCode() < 500,
            // With 408 and 429 an upstream service asks to be spared.
            $thrown instanceof RequestException => $thrown->response->clientError()
                && !in_array($thrown->response->status(), [408, 429], true),
            default => false,
        };
    }
}
