// Building and updating elements. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

/** `children` are nodes and strings. */
export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

/** Replaces only the children from the first changed one on, so that a selection in the others survives. */
export function updateChildren(parent, nodes) {
  let same = 0;
  while (same < nodes.length && parent.childNodes[same]?.isEqualNode(nodes[same])) same++;
  while (parent.childNodes.length > same) parent.lastChild.remove();
  for (const node of nodes.slice(same)) parent.append(node);
}

export async function copyText(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page on plain HTTP, as on a home network, has only the older way.
  const focused = document.activeElement;
  const field = document.body.appendChild(element("textarea", { className: "unseen", value: text }));
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  focused.focus();
  if (!copied) throw new Error("the browser refused to copy");
}
