// One build serves every peer. BENCH_HANDLER chooses, and CLIENT is the built client's directory.
const { createRequire } = require('node:module');

const peers = {
  stock: () => require('next/dist/server/lib/incremental-cache/file-system-cache').default,
  corral: () => createRequire(`${process.env.CLIENT}/`)('@corral-cache/client/next/isr').default,
  redis() {
    const { CacheHandler } = require('@fortedigital/nextjs-cache-handler');
    const createHandler = require('@fortedigital/nextjs-cache-handler/redis-strings').default;
    const connected = require('@redis/client').createClient({ url: process.env.REDIS_URL }).connect();
    const config = connected.then((client) => ({ handlers: [createHandler({ client })] }));
    CacheHandler.onCreation(() => config);
    return CacheHandler;
  },
};

module.exports = peers[process.env.BENCH_HANDLER]();
