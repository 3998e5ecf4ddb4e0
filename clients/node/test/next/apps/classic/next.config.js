module.exports = {
  cacheHandler: require.resolve('@corral-cache/client/next/isr'),
  experimental: { cpus: 1 },
};
