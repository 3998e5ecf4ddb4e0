<?php

declare(strict_types=1);

namespace Corral\Tests\Rpc;

use Corral\Tests\Support\Fuzzer;
use Google\Protobuf\DescriptorPool;
use Google\Protobuf\FieldDescriptor;
use Google\Protobuf\Internal\GPBLabel;
use Google\Protobuf\Internal\GPBType;
use PHPUnit\Framework\TestCase;

/**
 * Fills each fast message and its standard twin alike, at random, and compares their bytes.
 *
 * @group system-php
 */
final class ProtobufAgreementTest extends TestCase
{
    /** Fields 100 to 103 of each wire type. */
    private const UNKNOWN = "\xa0\x06\x96\x01" . "\xa9\x0612345678" . "\xb2\x06\x03abc" . "\xbd\x061234";

    private Fuzzer $fuzzer;

    public static function setUpBeforeClass(): void
    {
        require_once __DIR__ . '/standard-autoload.php';
    }

    /** @dataProvider messages */
    public function testBothKindsOfStubWriteAndReadTheSameBytes(string $name): void
    {
        $this->fuzzer = new Fuzzer(crc32($name));
        for ($round = 0; $round < 40; $round++) {
            [$fast, $standard] = $this->twins($name);
            $bytes = $standard->serializeToString();
            self::assertSame(bin2hex($bytes), bin2hex($fast->encode()));
            self::assertSame(var_export($fast, true), var_export($fast::decode($bytes), true));

            // google/protobuf writes unknown fields back, as a newer server would send them.
            $standard->mergeFromString(self::UNKNOWN);
            $newer = $standard->serializeToString();
            self::assertSame(strlen($bytes . self::UNKNOWN), strlen($newer));
            self::assertSame(var_export($fast, true), var_export($fast::decode($newer . self::UNKNOWN), true));
        }
    }

    public static function messages(): iterable
    {
        foreach (glob(dirname(__DIR__, 4) . '/gen/php/fast/*.php') as $file) {
            $name = basename($file, '.php');
            if (method_exists("Corral\\Rpc\\$name", 'encode')) {
                yield $name => [$name];
            }
        }
    }

    /** @return array{object, object} the fast message and the standard one */
    private function twins(string $name): array
    {
        [$fast, $standard] = [new ("Corral\\Rpc\\$name")(), new ("Corral\\V1\\$name")()];
        $descriptor = DescriptorPool::getGeneratedPool()->getDescriptorByClassName($standard::class);
        self::assertCount($descriptor->getFieldCount(), get_object_vars($fast));
        // The oneof that stands for an optional field has a name that starts with "_".
        $isOneof = $descriptor->getOneofDeclCount() > 0 && $descriptor->getOneofDecl(0)->getName()[0] !== '_';
        for ($index = 0; $index < $descriptor->getFieldCount(); $index++) {
            if ($this->fuzzer->random->getInt(0, 3) === 0) {
                continue;
            }
            $field = $descriptor->getField($index);
            $property = str_replace('_', '', ucwords($field->getName(), '_'));
            [$fast->{lcfirst($property)}, $twin] = $this->values($field);
            $standard->{"set$property"}($twin);
            if ($isOneof) {
                break;
            }
        }

        return [$fast, $standard];
    }

    /** @return array{mixed, mixed} */
    private function values(FieldDescriptor $field): array
    {
        if ($field->getLabel() !== GPBLabel::REPEATED) {
            return $this->value($field);
        }
        $items = array_map(fn (): array => $this->value($field), range(0, $this->fuzzer->random->getInt(0, 2)));

        return [array_column($items, 0), array_column($items, 1)];
    }

    /** @return array{mixed, mixed} */
    private function value(FieldDescriptor $field): array
    {
        if ($field->getType() === GPBType::MESSAGE) {
            return $this->twins(substr(strrchr($field->getMessageType()->getClass(), '\\'), 1));
        }
        $value = $this->fuzzer->pick(match ($field->getType()) {
            GPBType::BOOL => [false, true],
            GPBType::DOUBLE => [0.0, 0.1, -2.5, 1e300, INF],
            GPBType::ENUM => [0, 1, 3, 99, -1, 0x7fffffff],
            GPBType::UINT32 => [0, 1, 128, 0x7fffffff],
            GPBType::UINT64, GPBType::INT64 => [0, 1, 127, 128, 16384, 1 << 32, PHP_INT_MAX, PHP_INT_MIN, -1],
            GPBType::STRING => ['', '0', 'key', "é\0😀", str_repeat('k', 128)],
            GPBType::BYTES => ['', '0', "\0", $this->fuzzer->random->getBytes(300)],
        });

        return [$value, $value];
    }
}
