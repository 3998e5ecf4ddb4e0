module.exports = {
  cacheHandler: require.resolve('./handler.js'),
  // Compression would hide the handler's cost, and a shared disk would join instances that stand for two hosts.
  compress: false,
  experimental: { cpus: 1, isrFlushToDisk: false },
  turbopack: { root: __dirname },
};
