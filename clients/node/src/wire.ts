// The generated messages, and the server's limits.
import { CacheServiceDefinition } from '../../../gen/node/corral/v1/cache';
import { DirectReadServiceDefinition } from '../../../gen/node/corral/v1/direct';

export { FillResult, Outcome } from '../../../gen/node/corral/v1/cache';
export type {
  AcquireLeaseRequest, AcquireLeaseResponse, DeepPartial, FillRequest, FillResponse, Lease as LeaseName, PutRequest,
} from '../../../gen/node/corral/v1/cache';
export type { VouchResponse } from '../../../gen/node/corral/v1/direct';
export { Entry, Freshness, Scope, type ItemError } from '../../../gen/node/corral/v1/entry';

export const maxBatchItems = 1000;
const maxBatchBytes = 32 << 20;
/** Leaves room for the tags in a request that a server still reads. */
export const maxValueBytes = 38 << 20;

export interface Method<Request, Reply> {
  path: string;
  serialize: (request: Request) => Buffer;
  deserialize: (data: Buffer) => Reply;
}

function method<Given, Request, Reply>(
  definition: {
    name: string;
    requestType: { create: (given: Given) => Request; encode: (request: Request) => { finish(): Uint8Array } };
    responseType: { decode: (data: Uint8Array) => Reply };
  },
  service: string = CacheServiceDefinition.fullName,
): Method<NonNullable<Given>, Reply> {
  const { name, requestType, responseType } = definition;
  return {
    path: `/${service}/${name}`,
    serialize: (given) => Buffer.from(requestType.encode(requestType.create(given)).finish()),
    deserialize: (data) => responseType.decode(data),
  };
}

const cache = CacheServiceDefinition.methods;

export const rpc = {
  acquire: method(cache.acquireLease),
  batchAcquire: method(cache.batchAcquireLease),
  hold: method(cache.holdLease),
  fill: method(cache.fill),
  batchFill: method(cache.batchFill),
  release: method(cache.releaseLease),
  get: method(cache.getStale),
  batchGet: method(cache.batchGetStale),
  put: method(cache.put),
  batchPut: method(cache.batchPut),
  increment: method(cache.increment),
  invalidate: method(cache.invalidate),
  subscribe: method(cache.subscribe),
  vouch: method(DirectReadServiceDefinition.methods.vouch, DirectReadServiceDefinition.fullName),
  probe: { path: '/grpc.health.v1.Health/Check', serialize: () => Buffer.alloc(0), deserialize: () => undefined } as Method<undefined, undefined>,
};

/** Splits items at the limits of a batch. */
export function batches<T>(items: readonly T[], bytesOf: (item: T) => number = () => 0, most = maxBatchItems): T[][] {
  const all: T[][] = [];
  let last: T[] = [];
  let room = 0;
  for (const item of items) {
    const size = bytesOf(item);
    if (all.length === 0 || last.length === most || size > room) {
      all.push((last = []));
      room = maxBatchBytes;
    }
    last.push(item);
    room -= size;
  }
  return all;
}

/** At least the encoded size of a Put or a Fill. */
export function sizeOf(request: { value?: Buffer; tags?: string[] }): number {
  return (request.tags ?? []).reduce((sum, tag) => sum + Buffer.byteLength(tag) + 3, 2048 + (request.value?.length ?? 0));
}
