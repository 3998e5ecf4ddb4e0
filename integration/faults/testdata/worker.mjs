// Each connection to the socket argv[2] is one host's client, and speaks a line of JSON at a time. Its first line has the
// client's settings, and is answered with {} once it has connected. Later ones are {call, request}, {run, values} for a
// loader, or {close}. A call is answered with {call, replies, direct}, and with {call, run, load: keys} whenever its
// loader needs values, which may be after its replies.
import { createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { connect } from '@corral-cache/client';

const hour = 3_600_000;
const policy = { ttlMs: 8000, staleMs: hour };
const forever = { ttlMs: hour };
const failures = { busy: 'busy', failing: 'failing', unavailable: 'unavailable', 'in-doubt': 'unavailable', origin: 'origin down' };

/** Resolves to each key's result, or to nothing for a write that has none. */
async function perform(corral, { do: action, key, tag, batch, fresh, soft, value }, origin) {
  const loadMany = (items) => {
    for (const item of items.values()) {
      item.tag(batch?.[item.key] ?? tag);
      if (item.key === 'brief') Object.assign(item, { ttlMs: 300, staleMs: 0, staleIfErrorMs: hour });
    }
    return origin([...items.keys()]);
  };
  const options = { ...policy, requireFresh: fresh };
  if (batch) return Object.fromEntries(await corral.fetchManyResults(Object.keys(batch), options, loadMany));
  switch (action) {
    case 'fetch': return { [key]: await corral.fetchResult(key, options, async (item) => (await loadMany(new Map([[key, item]]))).get(key)) };
    case 'get': return { [key]: await corral.get(key) };
    case 'increment': return { [key]: { value: await corral.increment(key, 1, forever) } };
    case 'put': return corral.put(key, value, tag ? { ...policy, tags: [tag] } : forever);
    case 'invalidate key': return void (await corral.invalidate({ keys: [key], soft }));
    case 'invalidate tag': return void (await corral.invalidate({ tags: [tag], soft }));
    case 'invalidate all': return void (await corral.invalidate({ all: true }));
    default: throw new Error(`unknown action ${action}`);
  }
}

function serve(socket) {
  const say = (message) => socket.write(`${JSON.stringify(message)}\n`);
  const loaders = new Map();
  let corral;
  let [runs, direct] = [0, 0];

  async function answer({ call, request }) {
    const origin = async (load) => {
      const values = await new Promise((resolve) => {
        loaders.set(++runs, resolve);
        say({ call, run: runs, load });
      });
      if (!values) throw Object.assign(new Error('the origin is down'), { code: 'origin' });
      return new Map(Object.entries(values));
    };
    const replyOf = await perform(corral, request, origin).then(
      (results) => (key) => ({ source: results?.[key]?.source, result: results?.[key]?.value }),
      (error) => () => ({ failure: failures[error.code] ?? 'unexpected', message: error.message }),
    );
    const keys = request.batch ? Object.keys(request.batch) : [request.key];
    say({ call, replies: Object.fromEntries(keys.map((key) => [key, replyOf(key)])), direct });
    direct = 0;
  }

  createInterface({ input: socket }).on('error', console.warn).on('line', (line) => {
    const message = JSON.parse(line);
    if (!corral) {
      corral = connect(message.addresses, { ...message, l1: true, hooks: { fetch: (stats) => (direct += stats.direct) } });
      corral.ping().catch(console.warn).then(() => say({}));
    } else if (message.close) corral.close().then(() => socket.end());
    else if (message.request) answer(message);
    else {
      loaders.get(message.run)(message.values);
      loaders.delete(message.run);
    }
  });
}

createServer(serve).listen(process.argv[2], () => console.log('ready'));
