// Refreshes the page in place. Nodes are patched, not replaced, so focus, scrolling and typed text survive.
"use strict";

const INTERVAL = 2000;
const main = document.querySelector("main");
const live = document.querySelector("#live");
let paused = false;

function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    shown.nodeValue = fresh.nodeValue;
  } else if (!shown.hasAttribute("data-keep")) {
    for (const { name } of [...shown.attributes]) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    patchChildren(shown, fresh);
  }
}

function patchChildren(parent, fresh) {
  const unused = [...parent.childNodes];
  const children = [...fresh.childNodes].map((wanted) => {
    const index = unused.findIndex((node) => node.nodeName === wanted.nodeName && node.id === wanted.id);
    if (index < 0) return wanted;
    const [node] = unused.splice(index, 1);
    patch(node, wanted);
    return node;
  });
  for (const node of unused) node.remove();
  // Moving a node would take its focus, so the others are arranged around the one that has it.
  const anchor = children.findIndex((node) => node.contains(document.activeElement));
  if (children.every((node, index) => parent.childNodes[index] === node)) return;
  if (anchor < 0) {
    children.forEach((node, index) => parent.childNodes[index] === node || parent.insertBefore(node, parent.childNodes[index] ?? null));
  } else {
    children[anchor].before(...children.slice(0, anchor));
    children[anchor].after(...children.slice(anchor + 1));
  }
}

function show(state) {
  live.textContent = state;
  live.className = state.toLowerCase();
}

async function refresh() {
  // A browser refuses to fetch an address with a password in it, which `location.href` may be.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(30000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main#content");
  if (paused) return;
  if (!fresh || response.redirected || response.status >= 500) return show("Offline");
  const isSelecting = !getSelection().isCollapsed;
  if (!isSelecting) patch(main, fresh);
  show(isSelecting ? "Held" : "Live");
}

async function keepRefreshing() {
  if (!paused && !document.hidden) await refresh().catch(() => paused || show("Offline"));
  setTimeout(keepRefreshing, INTERVAL);
}

if (live) {
  live.hidden = false;
  show("Live");
  live.addEventListener("click", () => {
    paused = !paused;
    show(paused ? "Paused" : "Live");
  });
  setTimeout(keepRefreshing, INTERVAL);
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
