export { connect, type Client } from './client';
export { bytes, text } from './codec';
export { BusyError, CorralError, FailingError, type ErrorCode } from './errors';
export { storedKey } from './names';
export { cacheControl } from './result';
export type * from './types';
