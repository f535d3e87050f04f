// Keeps the live page, or the status bar, up to date. The server renders and escapes every part.
"use strict";

const byId = (id) => document.getElementById(id);
const start = byId("start");
const rendered = {};
let state = { shown: {}, values: {} };
let latestPoll = 0;
let timer;

async function ask(path, body) {
  const reply = await fetch(path, { method: body ? "POST" : "GET", body, referrerPolicy: "same-origin" });
  // The login has expired.
  if (reply.redirected) top.location.reload();
  if (reply.status === 403) return { message: await reply.text() };
  if (!reply.ok) throw new Error(`${reply.status} ${reply.statusText}`);
  return reply.json();
}

function send(form, path, submitter) {
  return ask(path, new URLSearchParams(new FormData(form, submitter))).catch((error) => ({
    message: `kfp-load did not answer (${error.message}). Check its terminal.`,
  }));
}

const controlsIn = (element) => [...element.querySelectorAll("a, button, input, select, summary")];

// Does the work. If that takes away the control that has the focus, its successor or the page's next step gets it.
function keepingFocus(work) {
  const focused = document.hasFocus() && document.activeElement !== document.body ? document.activeElement : null;
  const part = focused?.closest(".part");
  const place = part ? controlsIn(part).indexOf(focused) : -1;
  work();
  if (!focused || focused.checkVisibility()) return;
  const candidates = [part && controlsIn(part)[place], ...document.querySelectorAll("[data-landing]")];
  candidates.find((each) => each?.checkVisibility())?.focus({ preventScroll: true });
}

function show(next) {
  // Locust's page learns of a start or a change only when it is loaded, and its Edit dialog would undo the change.
  if (!start && state.revision !== undefined && next.revision !== state.revision) top.location.reload();
  for (const [id, html] of Object.entries(next.parts)) {
    // Replacing a part would undo a selection in it, such as a command that is being copied.
    const selected = !getSelection().isCollapsed && getSelection().containsNode(byId(id), true);
    if (rendered[id] !== html && !(selected && state.shown.running && next.shown.running && id === "figures")) {
      byId(id).innerHTML = rendered[id] = html;
    }
  }
  const any = (names) => names.split(" ").some((name) => next.shown[name]);
  for (const element of document.querySelectorAll("[data-if], [data-unless]")) {
    const { if: needed, unless } = element.dataset;
    element.hidden = Boolean((needed && !any(needed)) || (unless && any(unless)));
  }
  const newTest = next.values.test_id !== state.values.test_id;
  for (const input of document.querySelectorAll("#change input, #stop input")) {
    // Only a new value from the server replaces what is being typed.
    const value = next.values[input.name] ?? "";
    if (newTest || value !== (state.values[input.name] ?? "")) input.value = value;
    if (newTest) input.form.querySelector(".refusal").hidden = true;
  }
  if (start && next.shown.running && (newTest || !state.shown.running)) scrollTo(0, 0);
  document.title = next.title;
  state = next;
}

async function poll() {
  const number = ++latestPoll;
  clearTimeout(timer);
  const next = await ask(start ? "state" : "state?bar").catch(() => null);
  if (number !== latestPoll) return;
  byId("offline").hidden = Boolean(next?.parts);
  timer = setTimeout(poll, document.hidden ? 5000 : 1000);
  if (next?.parts) keepingFocus(() => show(next));
}

for (const form of document.querySelectorAll("#start, #change, #stop, #cancel")) {
  // The second click of a double click must not land on the button that replaces the first.
  form.addEventListener("click", (event) => event.detail > 1 && event.target.matches("button") && event.preventDefault());
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    // Not `disabled`, which would take the focus away.
    if (event.submitter.ariaDisabled) return;
    event.submitter.ariaDisabled = "true";
    const refusal = form.querySelector(".refusal");
    const answer = send(form, form.getAttribute("action"), event.submitter);
    refusal.hidden = true;
    const { success, message } = await answer;
    refusal.textContent = message;
    refusal.hidden = Boolean(success);
    await poll();
    event.submitter.ariaDisabled = null;
  });
}

if (start) {
  const plan = byId("plan");
  const rates = byId("start-rates");
  let latestPlan = 0;
  let typing;

  async function showPlan() {
    const number = latestPlan;
    const answer = await send(start, "plan");
    if (number !== latestPlan) return;
    plan.ariaBusy = "false";
    if (!answer.success) {
      plan.replaceChildren(Object.assign(document.createElement("p"), { className: "refusal", textContent: answer.message }));
      return;
    }
    plan.innerHTML = answer.html;
    if (!rates.firstElementChild) rates.innerHTML = answer.rates;
    start.elements.user_count.placeholder = answer.users;
    byId("users-help").textContent = `${answer.follows_users ? "Some rates here grow with" : "No rate here depends on"} the users.`;
  }

  start.addEventListener("input", ({ target }) => {
    if (target.name === "host") return;
    // What was typed for one scenario must not carry over to another.
    for (const input of target.name === "scenario" ? start.querySelectorAll(".fields input") : []) {
      input.value = input.defaultValue;
    }
    if (target.name === "scenario") rates.replaceChildren();
    latestPlan += 1;
    plan.ariaBusy = "true";
    clearTimeout(typing);
    typing = setTimeout(showPlan, 300);
  });
  // By then the browser has restored the fields of a page that is returned to.
  addEventListener("pageshow", () => setTimeout(showPlan));
} else if (frameElement) {
  new ResizeObserver(() => (frameElement.style.height = `${Math.ceil(document.body.scrollHeight)}px`)).observe(document.body);
}

document.addEventListener("visibilitychange", poll);
poll();
