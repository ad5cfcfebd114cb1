// Keeps the element #live fresh for as long as the server gives it a `data-every`, in seconds.
"use strict";

const PATIENCE_MS = 15000;
const live = () => document.getElementById("live");

function schedule() {
  const seconds = Number(live()?.dataset.every);
  if (seconds) setTimeout(() => refresh().finally(schedule), seconds * 1000);
}

// Replacing the fragment would drop a selection, or what someone is typing.
function isHeld() {
  const selection = getSelection();
  const typing = (input) => input === document.activeElement || input.value !== input.defaultValue;
  return (
    (!selection.isCollapsed && selection.containsNode(live(), true)) ||
    [...live().querySelectorAll("input")].some(typing)
  );
}

// It would also swallow a click that has begun.
function inUse() {
  const paused = isHeld();
  document.getElementById("paused").hidden = !paused;
  return paused || live().matches(":active");
}

async function refresh() {
  if (document.hidden || inUse()) return;
  const stale = document.getElementById("stale");
  try {
    const reply = await fetch(location.href, {
      headers: { "Rowcall-Fragment": "live" },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (reply.status === 401) return location.reload();
    if (!reply.ok) throw new Error(reply.statusText);
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!inUse()) show(page.getElementById("live"));
    stale.hidden = true;
  } catch {
    stale.hidden = false;
  }
}

function show(fresh) {
  const focused = live().contains(document.activeElement) ? document.activeElement : null;
  const place = focused && alike(live(), focused).indexOf(focused);
  if (fresh.dataset.title !== document.title) {
    document.title = document.getElementById("announcer").textContent = fresh.dataset.title;
  }
  const opened = [...live().querySelectorAll("details")].map((details) => details.open);
  fresh.querySelectorAll("details").forEach((details, nth) => (details.open = opened[nth]));
  live().replaceWith(fresh);
  if (focused) alike(fresh, focused)[place]?.focus({ preventScroll: true });
}

// The controls that do what this one does. Focus must never move from Cancel to whatever takes its place.
function alike(fragment, control) {
  const target = (element) => element.href ?? element.form?.action;
  return [...fragment.querySelectorAll("a, button")].filter((element) => target(element) === target(control));
}

// A tab that comes back into view, or out of the browser's history, is brought up to date at once.
document.addEventListener("visibilitychange", refresh);
schedule();
