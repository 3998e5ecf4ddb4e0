module.exports = {
  cacheHandler: require.resolve('@corral-cache/client/next/isr'),
  cacheHandlers: { default: require.resolve('@corral-cache/client/next/use-cache') },
  cacheComponents: true,
  partialPrefetching: true,
  output: 'standalone',
  // With agentUpgrade on, a build asks the registry about newer versions.
  experimental: { cpus: 1, agentUpgrade: false },
};
