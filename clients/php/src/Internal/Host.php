<?php

declare(strict_types=1);

namespace Corral\Internal;

use Corral\Exception\InvalidArgumentException;
use Corral\Options;

/**
 * The files through which one user's processes on this host share what they know of one deployment.
 *
 * Anyone can create a name in /dev/shm, so no file counts until the directory is known to be ours alone.
 *
 * @internal
 */
final class Host
{
    /** Whether a loader is running. Every hit asks, and Loading would be one more class for a web request to load. */
    public static bool $loading = false;

    public readonly string $directory;

    /** The start of the path of each of the deployment's files. */
    public readonly string $prefix;

    /** @var list<string> */
    public readonly array $addresses;

    private readonly int $user;

    /** @param string|list<string> $addresses */
    public function __construct(#[\SensitiveParameter] string|array $addresses, public readonly Options $options)
    {
        $list = [];
        foreach (\is_string($addresses) ? \explode(',', \trim($addresses, ", \t\r\n")) : $addresses as $address) {
            $list[] = \is_string($address) && \trim($address) !== ''
                ? \trim($address)
                : throw new InvalidArgumentException('an address must be a string such as "127.0.0.1:7420"');
        }
        if (\count($list) > 1) {
            \sort($list);
        }
        $this->addresses = $list;
        $this->user = \function_exists('posix_geteuid') ? \posix_geteuid() : self::ownerOfNewSocket();
        $parent = \trim($options->stateDirectory ?? '')
            ?: (\PHP_OS_FAMILY === 'Linux' ? '/dev/shm' : \sys_get_temp_dir());
        $this->directory = "$parent/corral-$this->user";
        $this->prefix = $this->directory . '/' . \md5(\implode(',', $list));
    }

    /** Clients with the same scope share their entries and tags. */
    public function scope(): string
    {
        return \implode(',', $this->addresses) . " {$this->options->namespace}";
    }

    /** @return resource|null the file, unbuffered and closed on exec */
    public function open(string $name, string $mode): mixed
    {
        $path = "$this->prefix.$name";
        // Asking first keeps the usual cases free of warnings, which some error handlers throw in spite of "@".
        $file = ($mode === 'c+' || @\file_exists($path)) && $this->isPrivate() ? @\fopen($path, $mode . 'e') : false;
        if ($file === false) {
            return null;
        }
        \stream_set_read_buffer($file, 0);

        return $file;
    }

    /** @return resource|null null, after logging why, if the file cannot be shared safely */
    public function create(string $name, bool $complain = true): mixed
    {
        if (!@\file_exists($this->directory)) {
            @\mkdir($this->directory, 0700);
        }
        $file = $this->open($name, 'c+');
        if ($file === null && $complain) {
            $this->options->log('error', $this->complaint());
        }

        return $file;
    }

    /** Gives a file new contents, all at once for its readers. The caller holds a lock that create() has opened. */
    public function replace(string $name, string $contents): bool
    {
        $path = "$this->prefix.$name";

        return @\file_put_contents("$path.new", $contents) === \strlen($contents) && @\rename("$path.new", $path);
    }

    public function complaint(): string
    {
        return Text::quote($this->directory) . " must be a writable directory of user $this->user with mode 0700;"
            . ' until it is, or stateDirectory names another place, this host has no shared breaker, loader cap or L1';
    }

    public function isPrivate(): bool
    {
        \clearstatcache();

        // PHP answers all four from one lstat().
        return !@\is_link($this->directory) && @\is_dir($this->directory)
            && @\fileowner($this->directory) === $this->user && (@\fileperms($this->directory) & 0077) === 0;
    }

    /** The effective user without ext-posix. getmyuid() would give the owner of the script. */
    private static function ownerOfNewSocket(): int
    {
        $pair = @\stream_socket_pair(\STREAM_PF_UNIX, \STREAM_SOCK_STREAM, 0);

        return $pair === false ? -1 : \fstat($pair[0])['uid'];
    }
}
