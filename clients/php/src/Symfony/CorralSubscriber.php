<?php

declare(strict_types=1);

namespace Corral\Symfony;

use Corral\Client;
use Corral\Exception\RetryLaterException;
use Symfony\Component\EventDispatcher\EventSubscriberInterface;
use Symfony\Component\HttpKernel\Event\ExceptionEvent;
use Symfony\Component\HttpKernel\Exception\ServiceUnavailableHttpException;

/** Refreshes stale values once the response is sent, and answers 503 when there is nothing to serve. */
final class CorralSubscriber implements EventSubscriberInterface
{
    public function __construct(private readonly Client $corral)
    {
    }

    /** @return array<string, string|array{string, int}> */
    public static function getSubscribedEvents(): array
    {
        return [
            'kernel.terminate' => 'refresh',
            'console.terminate' => 'refresh',
            // After the exception is logged with its cause, and before it is rendered.
            'kernel.exception' => ['retryLater', -64],
        ];
    }

    public function refresh(): void
    {
        $this->corral->runDeferred();
    }

    public function retryLater(ExceptionEvent $event): void
    {
        // Twig wraps what a template throws.
        for ($thrown = $event->getThrowable(); $thrown !== null; $thrown = $thrown->getPrevious()) {
            if ($thrown instanceof RetryLaterException) {
                $seconds = max(1, (int) ceil($thrown->retryAfter));
                $event->setThrowable(new ServiceUnavailableHttpException($seconds, 'Service Unavailable', $thrown));

                return;
            }
        }
    }
}
