// Keeps a page whose <main> has `data-live` fresh. It edits what is there, so focus and open traces stay.

const PAUSE_MS = 2000;
const main = document.querySelector("main");
const toggle = document.getElementById("live");
const offline = document.getElementById("offline");

const isLive = () => main.hasAttribute("data-live");
const isWanted = () => sessionStorage.getItem("pipeline-paused") === null;
const hasSelection = () => !getSelection().isCollapsed && main.contains(getSelection().anchorNode);

function isSame(old, fresh) {
  return old.nodeName === fresh.nodeName && old.dataset?.key === fresh.dataset?.key;
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const children = [...fresh.childNodes];
  children.forEach((child, place) => {
    const counterpart = old.childNodes[place];
    if (!counterpart) old.append(child);
    else if (isSame(counterpart, child)) update(counterpart, child);
    else counterpart.replaceWith(child);
  });
  while (old.childNodes.length > children.length) old.lastChild.remove();
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(30_000) });
  if (response.redirected) return location.reload(); // the session is over
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("main");
  if (!fresh) throw new Error(`${response.status} from something in front of the dashboard`);
  document.title = page.title;
  update(main, fresh);
}

function showToggle() {
  if (!toggle) return;
  toggle.hidden = !isLive();
  toggle.setAttribute("aria-pressed", isWanted());
  toggle.lastChild.textContent = isWanted() ? "Live" : "Paused";
}

toggle?.addEventListener("click", () => {
  if (isWanted()) sessionStorage.setItem("pipeline-paused", "1");
  else sessionStorage.removeItem("pipeline-paused");
  showToggle();
});

async function keepFresh() {
  for (showToggle(); isLive(); showToggle()) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (document.hidden || !isWanted() || hasSelection()) continue;
    offline.hidden = await refresh().then(
      () => true,
      () => false,
    );
  }
}

keepFresh();
