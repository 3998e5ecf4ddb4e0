// The module that `cacheHandler` in next.config names.

import { handlers } from './defaults';

export default handlers.cacheHandler;
