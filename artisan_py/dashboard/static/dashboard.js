// Refreshes the page in place. Nodes are patched, not replaced, so focus, scrolling and typed text survive.
"use strict";

const INTERVAL = 2000, STALE_AFTER = 8000, NOTICE_LASTS = 15000, AIMING_LASTS = 1500;
const main = document.querySelector("main");
const live = document.querySelector("#live");
const stale = document.querySelector("#stale");
const dialog = document.querySelector("dialog");
let paused = false, shownAt = Date.now(), movedAt = 0;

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

// Whether the pointer is on a target, or on its way to one.
function isAiming() {
  const isOnTarget = matchMedia("(hover: hover)").matches && main.querySelector(":is(tr, a, button):hover");
  return isOnTarget || Date.now() - movedAt < AIMING_LASTS;
}

// Where each target lies, and what it does. The fresh page is laid out unseen, to find out.
function targetsOf(page) {
  const origin = page.getBoundingClientRect();
  return [...page.querySelectorAll("a, button")].map((target) => {
    const { left, top, right, bottom } = target.getBoundingClientRect();
    const box = [left - origin.left, right - origin.left, top - origin.top, bottom - origin.top];
    return { does: target.href ?? target.closest("form")?.id, box };
  });
}

function wouldMoveTargets(fresh) {
  const trial = fresh.cloneNode(true);
  trial.classList.add("trial");
  trial.style.width = `${main.getBoundingClientRect().width}px`;
  document.body.append(trial);
  const [before, after] = [main, trial].map(targetsOf);
  trial.remove();
  const overlaps = (a, b) => a[0] < b[1] && b[0] < a[1] && Math.abs(a[2] - b[2]) < 2;
  return before.length !== after.length || before.some(({ does, box }, at) => does !== after[at].does || !overlaps(box, after[at].box));
}

function show(state) {
  live.textContent = state;
  live.className = state.toLowerCase();
  showAge();
}

function showAge() {
  const age = Date.now() - shownAt, state = live.textContent;
  const reason = {
    Offline: "The dashboard does not answer.",
    Paused: "Refreshing is paused.",
    Held: "The page holds still while you point or select.",
  }[state] ?? "Waiting for the dashboard.";
  const since = age < 90000 ? `${Math.round(age / 1000)} s` : `${Math.round(age / 60000)} min`;
  stale.hidden = state !== "Offline" && age < STALE_AFTER;
  stale.textContent = `${reason} What you see is ${since} old.`;
  main.parentElement.classList.toggle("stale", !stale.hidden);
}

async function read(address, headers) {
  // A browser refuses to fetch an address with a password in it, which a relative one may inherit.
  const { origin, pathname, search } = new URL(address, location.href);
  const response = await fetch(origin + pathname + search, { headers, signal: AbortSignal.timeout(30000) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return response.redirected || response.status >= 500 ? null : page.querySelector("main#content");
}

async function refresh() {
  const fresh = await read(location.href, { "X-Refresh": "1" });
  if (paused) return;
  if (!fresh) return show("Offline");
  if (!getSelection().isCollapsed || (isAiming() && wouldMoveTargets(fresh))) return show("Held");
  patch(main, fresh);
  shownAt = Date.now();
  show("Live");
}

async function keepRefreshing() {
  const started = Date.now();
  if (!paused && !document.hidden) await refresh().catch(() => paused || show("Offline"));
  // A page that is slow to make, such as a long search, is asked for less often.
  setTimeout(keepRefreshing, Math.max(INTERVAL, Math.min(3 * (Date.now() - started), 2.5 * INTERVAL)));
}

if (live) {
  live.hidden = false;
  show("Live");
  live.addEventListener("click", () => {
    paused = !paused;
    show(paused ? "Paused" : "Live");
  });
  for (const name of ["pointermove", "pointerdown"]) main.addEventListener(name, () => (movedAt = Date.now()));
  main.addEventListener("mouseleave", () => (movedAt = 0));
  setTimeout(keepRefreshing, INTERVAL);
  setInterval(showAge, 1000);
}

setTimeout(() => document.querySelector("#notice")?.remove(), NOTICE_LASTS);

// A button that asks first is a link to its question, which is shown over the page.
main.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-asks]");
  if (!link) return;
  event.preventDefault();
  const address = link.href;
  const question = (await read(address, { "X-Refresh": "1" }).catch(() => null))?.querySelector("#question");
  if (!question) return location.assign(address);
  dialog.replaceChildren(question);
  question.querySelector("[data-dismiss]").addEventListener("click", (click) => {
    click.preventDefault();
    dialog.close();
  });
  dialog.showModal();
});
