// Sends the form without leaving the page, so that Back, Forward and reloading all work and nothing reaches the
// browser's cache. The history has two entries, the form and its results, and neither holds an answer. The answers are
// kept once, in this tab's session storage, where clearing them clears them for every entry.
(() => {
  const KEY = "wardfed-answers", KEPT_MILLISECONDS = 60 * 60 * 1000;
  const storage = sessionStorage;  // Where that is forbidden this throws, and the plain form remains.
  const address = location.origin + location.pathname;
  const blank = { title: document.title, main: document.querySelector("main").cloneNode(true) };
  let turn = 0;  // A late reply must not replace what was shown since.

  const typed = () => new URLSearchParams(new FormData(document.forms[0]));
  const outcome = () => document.querySelector("#mistakes, #results");

  function remember() {
    storage.setItem(KEY, JSON.stringify({ answers: String(typed()), until: Date.now() + KEPT_MILLISECONDS }));
  }

  function recall() {
    const kept = JSON.parse(storage.getItem(KEY));
    if (kept && kept.until > Date.now()) return new URLSearchParams(kept.answers);
    storage.removeItem(KEY);
    return null;
  }

  function takeOver() {
    document.forms[0]?.setAttribute("autocomplete", "off");  // Or the browser would suggest answers to the next person.
    document.getElementById("plain")?.remove();
  }

  function startAnew() {
    storage.removeItem(KEY);
    history.replaceState({ sent: false }, "");
  }

  function show({ title, main }) {
    const copy = document.importNode(main, true);
    copy.querySelector("[autofocus]")?.removeAttribute("autofocus");  // It works only as a page loads.
    document.title = title;
    document.querySelector("main").replaceWith(copy);
    takeOver();
  }

  function focus(element) {
    element?.focus({ preventScroll: true });
    element?.scrollIntoView();
  }

  async function send(answers) {
    const own = ++turn;
    const reply = await fetch(address, { method: "POST", body: answers, cache: "no-store" })
      .then(response => response.headers.get("content-type")?.startsWith("text/html") && response.text())
      .catch(() => null);
    if (own !== turn) return false;
    const page = reply && new DOMParser().parseFromString(reply, "text/html");
    const main = page && page.querySelector("main");
    if (!main) {
      const notice = document.getElementById("unanswered");
      notice.hidden = false;
      focus(notice);
      return false;
    }
    show({ title: page.title, main });
    if (document.forms[0]) remember();
    return true;
  }

  async function restore() {
    const answers = recall();
    turn++;
    show(blank);
    if (!answers) return;
    const fields = document.forms[0].elements, hasChanged = answers.get("edition") !== fields.edition.value;
    if (!hasChanged) for (const [name, value] of answers) fields[name].value = value;
    // Only the service knows which answers still fit other questions.
    if ((hasChanged || history.state?.sent) && await send(answers)) focus(outcome());
  }

  addEventListener("input", remember);
  addEventListener("popstate", () => history.state && restore());
  addEventListener("pageshow", event => event.persisted && restore());
  addEventListener("submit", async event => {
    event.preventDefault();
    remember();
    if (!await send(typed())) return;
    history[history.state?.sent ? "replaceState" : "pushState"]({ sent: true }, "");
    focus(outcome());
  });
  addEventListener("click", event => {
    const link = event.target.closest("a.clear, a[href^='#']");
    if (!link) return;
    event.preventDefault();
    if (link.hash) return focus(document.getElementById(link.hash.slice(1)));  // It would add an entry.
    startAnew();
    restore();
    focus(document.querySelector("h1"));
  });

  takeOver();
  if (history.state) restore();
  else startAnew();  // Not a return to the page, so it may be someone else.
})();
