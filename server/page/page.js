// Starts the page, and moves it between its sign-in form and the status.
import { byId, element, show } from './dom.js';
import { closeKey, openKey } from './key.js';
import { setToken, token, watch } from './session.js';
import { drawPlots, drawSummary, setState } from './summary.js';
import { drawTables } from './tables.js';
import { sentence } from './text.js';

const main = document.querySelector('main');
let last, stop;

function draw(status) {
  const first = main.hidden;
  last = status;
  main.hidden = false;
  byId('sign-in').hidden = true;
  byId('sign-out').hidden = !token();
  drawSummary(status);
  drawTables(status);
  const namespaces = new Set(status.hot_keys?.map((key) => key.namespace));
  show(byId('namespaces'), [...namespaces].sort().map((value) => element('option', { value })));
  if (first) openKey();
}

function aged(ageMs) {
  setState('no answer', 'problem');
  if (main.hidden) return;
  show(byId('about'), `asking ${location.host}`);
  drawPlots(last, ageMs);
}

// signOut stops asking, so that a revoked token is not tried again and again.
function signOut(why = '') {
  stop();
  closeKey();
  setToken('');
  setState('signed out', 'note');
  show(byId('about'), location.host);
  show(byId('sign-in-error'), why);
  main.hidden = byId('sign-out').hidden = true;
  byId('sign-in').hidden = false;
  byId('token').focus();
}

function refused(status, text) {
  if (status === 401) signOut(token() && 'The server does not know that token. It is mistyped, or has been revoked.');
  else if (status === 403) signOut(sentence(text));
}

function start() {
  stop?.();
  stop = watch('status.json', { content: main, notice: byId('age'), draw, aged, refused });
}

byId('sign-in').addEventListener('submit', (event) => {
  event.preventDefault();
  setToken(byId('token').value);
  event.target.reset();
  show(byId('sign-in-error'));
  start();
});
byId('sign-out').addEventListener('click', () => signOut());
addEventListener('hashchange', () => main.hidden || openKey());
start();
