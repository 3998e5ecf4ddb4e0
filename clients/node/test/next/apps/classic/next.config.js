module.exports = {
  cacheHandler: require.resolve('@corral-cache/client/next/isr'),
  // With agentUpgrade on, a build asks the registry about newer versions.
  experimental: { cpus: 1, agentUpgrade: false },
};
