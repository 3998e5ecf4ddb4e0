module.exports = {
  cacheHandler: require.resolve('@corral-cache/client/next/isr'),
  cacheHandlers: { default: require.resolve('@corral-cache/client/next/use-cache') },
  cacheComponents: true,
  partialPrefetching: true,
  output: 'standalone',
  experimental: { cpus: 1 },
};
