// Keeps a page current, and adds comfort. Every page works without it.
"use strict";

// Changes only what differs, so that focus, selection, open sections and typed text stay.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.isEqualNode(fresh) || (old.hasAttribute("data-still") && old.id === fresh.id)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes];
  const named = new Map([...old.children].filter((each) => each.id).map((each) => [each.id, each]));
  named.forEach((each, id) => wanted.some((child) => child.id === id) || each.remove());
  wanted.forEach((child, at) => {
    // What stands before a named element is removed, since moving that element would take its focus away.
    while (named.has(child.id) && !old.childNodes[at].id) old.childNodes[at].remove();
    const here = old.childNodes[at] ?? null;
    const same = child.id ? named.get(child.id) : here?.id ? null : here;
    if (!same || same !== here) old.insertBefore(same ?? child, here);
    if (same) morph(same, child);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

const main = document.querySelector("main");
const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

async function show(address) {
  const reply = await fetch(address, { headers: { Accept: "text/html" } });
  if (reply.status >= 500) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  document.title = page.title;
  morph(main, page.querySelector("main"));
}

async function keepCurrent() {
  let spent = 0;
  for (;;) {
    // A search that has found nothing yet goes on by itself.
    const onward = main.querySelector("a[data-onward]")?.href;
    if (!onward && !main.dataset.refresh) return;
    // However slow a page is, it takes a small share of the machine from the run.
    if (!onward) await pause(Math.max(1000 * main.dataset.refresh, Math.min(30 * spent, 8000)));
    if (!onward && document.hidden) continue;
    const began = performance.now();
    const failed = await show(onward ?? location.href).then(() => false, () => true);
    document.querySelector("#offline").hidden = !failed;
    if (failed) await pause(2000);
    else if (onward) history.replaceState(null, "", onward);
    spent = performance.now() - began;
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  if (form.method === "post") form.ariaBusy = "true";
});
addEventListener("pageshow", () => document.querySelectorAll("form").forEach((form) => (form.ariaBusy = null)));
document.addEventListener("change", ({ target }) => {
  if (target.matches(".filters select")) target.form.submit();
  if (!target.dataset.largest) return;
  const tooLarge = target.files[0]?.size > target.dataset.largest;
  target.setCustomValidity(tooLarge ? `This file is over the limit of ${target.dataset.largest >> 20} MiB.` : "");
  target.reportValidity();
});
document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!menu.contains(event.target) || event.target.matches("a")) menu.open = false;
  }
});
document.addEventListener("keydown", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (event.key === "Escape" && menu) {
    menu.open = false;
    menu.firstElementChild.focus();
  }
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
keepCurrent();
