// Builds and updates the document. A string only ever becomes a text node, so users' text stays text.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

// element makes an HTML element. Children that are empty, false or missing are left out.
export function element(kind, attributes, ...children) {
  const node = document.createElement(kind);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

export const small = (...children) => element('small', {}, children);

// show makes parent hold the children, and touches only what differs. So a key keeps its
// selection and its focus while the figures round it change. data-id tells rows apart.
export function show(parent, ...children) {
  const old = [...parent.childNodes];
  const next = [...element('div', {}, children).childNodes].map((node, i) => {
    const id = node.dataset?.id;
    const match = id ? old.find((other) => other.dataset?.id === id) : old[i];
    return match?.nodeName === node.nodeName && match.dataset?.id === id ? update(match, node) : node;
  });
  for (const node of old) if (!next.includes(node)) node.remove();
  next.forEach((node, i) => {
    // Moving a node would take its focus or selection away, so the others move round it.
    const inUse = node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
    while (parent.childNodes[i] !== node) {
      if (inUse) node.after(parent.childNodes[i]);
      else parent.insertBefore(node, parent.childNodes[i] ?? null);
    }
  });
}

function update(node, wanted) {
  if (node.isEqualNode(wanted)) return node;
  if (node instanceof Text) return Object.assign(node, { data: wanted.data });
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) node.setAttribute(name, value);
  show(node, ...wanted.childNodes);
  return node;
}

// table shows a row for each item. A column is its name, its class, and a function that gives a cell's content.
export function table(id, { items, identify, columns, caption }) {
  const row = (item) => element('tr', identify ? { 'data-id': identify(item) } : {},
    columns.map(([label, kind, content]) => element('td', { class: kind, 'data-label': label }, content(item))));
  const head = element('tr', {}, columns.map(([label, kind]) => element('th', { class: kind }, label)));
  show(byId(id),
    element('caption', caption ? {} : { hidden: '' }, caption),
    items.length > 0 && [element('thead', {}, head), element('tbody', {}, items.map(row))]);
}
