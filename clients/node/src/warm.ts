// Rebuilds that no fetch asked for: keep-warm, and the early refresh of a copy.
import type { Request } from './asker';
import { Job, Task, type Recipe } from './job';
import type { Copy } from './l1';
import { storedKey } from './names';
import { refreshSlackMs } from './rules';
import { sleep } from './time';
import { isAway } from './transport/fault';
import { Outcome, type AcquireLeaseResponse, type Entry } from './wire';

const minPauseMs = 10;
/** This is also how soon an invalidated key is warm again. */
const maxPauseMs = 5000;
const retryPauseMs = 250;

export async function keepWarm<T>(recipe: Recipe<T>, key: string, signal: AbortSignal): Promise<void> {
  for (let pause = 0; await sleep(pause, signal); ) {
    if (!(await recipe.core.refreshes.take(signal).then(() => true, () => false))) return;
    const { response, task } = await refreshIf(recipe, key, (entry) => entry.freshForMs <= warmLead(entry));
    pause = Math.min(Math.max(warmPause(recipe.options.ttlMs, response, task), minPauseMs), maxPauseMs);
  }
}

export function refreshEarly<T>(recipe: Recipe<T>, key: string, copy: Copy): void {
  if (!recipe.core.refreshes.tryTake()) copy.resume();
  else recipe.core.observer.guard(() => refreshIf(recipe, key, (entry) => entry.version === copy.entry.version).finally(() => copy.resume()));
}

/** A fifth of an entry's fresh time or twice its rebuild time, but no more than half of its fresh time. */
function warmLead({ ageMs, freshForMs, rebuildMs }: Entry): number {
  return Math.min(Math.max((ageMs + freshForMs) / 5, 2 * rebuildMs), (ageMs + freshForMs) / 2);
}

function warmPause<T>(ttlMs: number, response?: AcquireLeaseResponse, task?: Task<T>): number {
  if (task?.entry?.freshForMs) return 0;
  if ((task && task.lease?.failure === undefined) || response?.outcome === Outcome.OUTCOME_PASS) return ttlMs / 2;
  if (response?.outcome !== Outcome.OUTCOME_HIT || !response.entry) return retryPauseMs;
  const lead = warmLead(response.entry);
  // If it is due, another process is rebuilding it, and may die.
  return response.entry.freshForMs > lead ? response.entry.freshForMs - lead : lead / 8;
}

/** Rebuilds a key that is not fresh or is due, unless another caller is doing so. It gives back a refresh permit. */
async function refreshIf<T>(recipe: Recipe<T>, key: string, due: (entry: Entry) => boolean) {
  const { core, options } = recipe;
  const pool = options.pool ?? core.settings.poolOf(key);
  const request: Request = { key: storedKey(key), pool: pool?.name, poolLimit: pool?.limit, beta: 0 };
  let answer = await core.asker.one(request, 0);
  const entry = answer.response?.outcome === Outcome.OUTCOME_HIT ? answer.response.entry : undefined;
  // Only this entry has so little time left, so a process that comes second does not rebuild its successor.
  if (entry && due(entry)) answer = await core.asker.one({ ...request, minFreshMs: entry.freshForMs + refreshSlackMs }, 0);
  const { response, error, lease } = answer;
  if (error && !isAway(error)) core.observer.warnSeldom('cannot refresh a key', error);
  if (!lease?.claim()) {
    core.refreshes.give();
    return { response };
  }
  const task = new Task<T>(key, request.key, lease);
  await new Job(recipe, [task]).refresh();
  return { response, task };
}
