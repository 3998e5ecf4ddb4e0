import { once } from 'node:events';
import { createServer } from 'node:http';

/** The applications' origin. Each name has a text, which starts as "old". */
export class Origin {
  #names = new Map();
  #server = createServer(async (request, response) => {
    const name = this.name(decodeURIComponent(request.url.slice(1)));
    const { text, failing, gate } = name;
    name.calls++;
    await gate;
    response.writeHead(failing ? 500 : 200).end(text);
  });

  async start() {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    this.url = `http://127.0.0.1:${this.#server.address().port}`;
    return this;
  }

  name(name) {
    if (!this.#names.has(name)) this.#names.set(name, new Name(name));
    return this.#names.get(name);
  }

  stop() {
    this.#server.close();
    this.#server.closeAllConnections();
  }
}

class Name {
  calls = 0;
  failing = false;

  constructor(name) {
    this.name = name;
    this.text = name.endsWith('missing') ? 'missing' : 'old';
  }

  /** Holds back the answers to later calls, which have read the text already, until the result is called. */
  hold() {
    let open;
    this.gate = new Promise((resolve) => (open = resolve));
    return open;
  }
}
