// The client as `make node` built it, and the very libraries that it uses.
import { createRequire } from 'node:module';

const require = createRequire(new URL('../../', import.meta.url));

export const { connect } = require('@corral-cache/client');
export const { LRUCache } = require('lru-cache');
export const Valkey = require('iovalkey');
