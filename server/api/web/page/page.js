// Asks the server for its status each second, and shows it.

import { Activity } from "./activity.js";
import { call, setToken } from "./api.js";
import { ModelCard } from "./model.js";

// A file can be replaced under the same version, which the status does not show.
const REPORTS_PER_LISTING = 10;

const byId = (id) => document.getElementById(id);
const activity = new Activity(byId("charts"));
const cards = new Map();
let infos = new Map();
let listedFor = "";
let reports = 0;

// A screen reader announces each write to an alert, even of the same text.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function describeStore(store) {
  if (!store) return "No state store";
  const lag = store.unsaved_sessions ? `, ${store.lag_seconds.toFixed(1)} s behind` : "";
  return `State store: ${store.up ? "up" : "down"}, ${store.sessions} sessions${lag}`;
}

async function listModels(status) {
  const versions = JSON.stringify(status.models.map((m) => [m.name, m.version, m.problem]));
  if (versions === listedFor && ++reports % REPORTS_PER_LISTING) return;
  const listed = await (await call("v1/models")).json();
  // An unchanged description stays the same object, so that its card is left alone.
  const keep = (info, old) => (JSON.stringify(info) === JSON.stringify(old) ? old : info);
  infos = new Map(listed.map((info) => [info.name, keep(info, infos.get(info.name))]));
  listedFor = versions;
}

function showModels(models) {
  for (const [name, card] of cards) {
    if (models.some((model) => model.name === name)) continue;
    card.element.remove();
    cards.delete(name);
  }
  models.forEach((model, index) => {
    if (!cards.has(model.name)) {
      cards.set(model.name, new ModelCard(model.name));
      byId("models").insertBefore(cards.get(model.name).element, byId("models").children[index]);
    }
    cards.get(model.name).show(model, infos.get(model.name));
  });
  byId("no-models").hidden = models.length > 0;
}

async function refresh() {
  try {
    const status = await (await call("v1/status", { signal: AbortSignal.timeout(5000) })).json();
    await listModels(status);
    setText(byId("server"), `${status.version}, ${status.ready ? "ready" : "draining"}`);
    setText(byId("store"), describeStore(status.store));
    byId("store").classList.toggle("problem", status.store?.up === false);
    activity.add(status);
    showModels(status.models);
    setText(byId("problem"), "");
    byId("sign-in").hidden = true;
  } catch (error) {
    setText(byId("server"), "Not connected");
    setText(byId("store"), "");
    setText(byId("problem"), error.status ? error.message : "The server does not answer.");
    if (error.status === 401) byId("sign-in").hidden = false;
  }
  setTimeout(refresh, 1000);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  // A header can hold nothing else, and no token does.
  setToken(byId("token").value.trim().replace(/[^ -~]/g, "?"));
};
// The browser would otherwise leave the page for a file that is dropped on it.
document.ondragover = document.ondrop = (event) => event.preventDefault();
refresh();
