// The module that `cacheHandlers` in next.config names.

import { handlers } from './defaults';

export default handlers.useCacheHandler;
