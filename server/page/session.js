// Asks the server, with the token that this tab signed in with.
import { show } from './dom.js';
import { sentence, wholeSeconds } from './text.js';

const askEveryMs = 1000;
const timeoutMs = 10000;
// An answer that is older than this is marked, even if no request has failed yet.
const oldAfterMs = 5000;

// A browser that blocks storage throws. The token then lasts until the page is loaded again.
function storage() {
  try {
    return sessionStorage;
  } catch {
    return {};
  }
}

const kept = storage();
export const token = () => kept.corralToken ?? '';
export const setToken = (text) => { kept.corralToken = text.trim(); };

// A bookmark may have the token as its password.
const { password } = new URL(document.URL);
if (password && !token()) setToken(new URLSearchParams(`=${password.replace(/[+&]/g, encodeURIComponent)}`).get(''));

async function ask(path) {
  // With X-Requested-With, a refusal does not open the browser's own prompt.
  const headers = { 'X-Requested-With': 'fetch', ...(token() && { Authorization: `Bearer ${token()}` }) };
  try {
    // fetch refuses a URL with credentials, which a relative one would inherit.
    const response = await fetch(new URL(path, location.origin + location.pathname), { headers, signal: AbortSignal.timeout(timeoutMs) });
    if (response.ok) return { answer: await response.json() };
    // A proxy answers with a page of its own.
    const plain = response.headers.get('Content-Type')?.startsWith('text/plain');
    return { status: response.status, error: (plain && (await response.text()).trim().slice(0, 500)) || `the answer is HTTP ${response.status}` };
  } catch {
    return { error: 'the server does not answer' };
  }
}

// watch asks for path once a second until the function that it returns is called, and passes each
// answer to draw. While the last answer is old, it greys content, says why and how old in notice,
// and calls aged with the age. refused gets the status and the text of each refusal.
export function watch(path, { content, notice, draw, aged, refused }) {
  const began = Date.now();
  let answeredAt, failure, next;
  let stopped = false;

  function showAge() {
    const age = Date.now() - (answeredAt ?? began);
    const old = Boolean(failure) || age > oldAfterMs;
    notice.hidden = !old;
    content.classList.toggle('outdated', old);
    if (!old) return;
    show(notice, sentence(failure ?? 'the server has not answered yet'), answeredAt && ` What is shown below is ${wholeSeconds(age)} old.`);
    aged?.(age);
  }

  async function poll() {
    const { answer, status, error } = await ask(path);
    if (stopped) return;
    next = setTimeout(poll, askEveryMs);
    failure = error;
    if (answer) {
      draw(answer);
      answeredAt = Date.now();
    }
    showAge();
    if (status) refused?.(status, error);
  }

  const clock = setInterval(showAge, 500);
  poll();
  return () => {
    stopped = true;
    clearInterval(clock);
    clearTimeout(next);
    notice.hidden = true;
  };
}
