module.exports = {
  cacheHandler: require.resolve('./handler.js'),
  // Compression would hide the handler's cost, and a shared disk would join instances that stand for two hosts.
  compress: false,
  // With agentUpgrade on, a build asks the registry about newer versions.
  experimental: { cpus: 1, agentUpgrade: false, isrFlushToDisk: false },
  turbopack: { root: __dirname },
};
