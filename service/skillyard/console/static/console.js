// Forms are sent from here so that a refusal leaves what was typed in place.

import { complaint, contentOf, localize, parse, request, swap } from "./requests.js";
import "./timeline.js";

// The files that each drop zone was last given, which a button in its reply sends again.
const dropped = new WeakMap();

// `ask` makes the request, and returns an address to go to or something to show. The form is busy meanwhile.
async function whileBusy(form, ask) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const outcome = await ask().catch((error) => complaint(`The request did not get through (${error.message}).`));
  if (typeof outcome === "string") return location.assign(outcome);
  form.ariaBusy = null;
  if (outcome) form.querySelector("output").replaceChildren(swap(outcome));
}

// `gather` may take a while, as a dropped folder does.
function send(form, gather, button) {
  return whileBusy(form, async () => {
    const address = button?.getAttribute("formaction") ?? form.getAttribute("action");
    const reply = await request(address, { method: "POST", body: await gather() });
    if (reply.ok && form.dataset.receipt) return keepReceipt(form.dataset.receipt, await reply.text());
    return reply.headers.get("location") ?? contentOf(reply);
  });
}

// A form that only reads leaves the page once the next page is known to exist.
function look(form) {
  const address = `${form.getAttribute("action")}?${new URLSearchParams(fieldsOf(form))}`;
  return whileBusy(form, async () => {
    const reply = await request(address);
    return reply.ok ? address : contentOf(reply);
  });
}

// The server keeps no receipt, so the tab's history does.
function keepReceipt(address, receipt) {
  history.replaceState({ receipt }, "", address);
  showReceipt();
}

function showReceipt() {
  if (!history.state?.receipt) return;
  document.querySelector("main").replaceChildren(parse(history.state.receipt));
  document.querySelector("h1").focus();
  document.title = "Receipt · Skillyard";
}

function fieldsOf(form) {
  const fields = new FormData();
  for (const [name, value] of new FormData(form)) {
    if (typeof value === "string") fields.append(name, value);
  }
  return fields;
}

// `files` are pairs of a path and a file.
function bodyOf(form, files) {
  if (form.enctype !== "multipart/form-data") return new URLSearchParams(fieldsOf(form));
  if ("whole" in form.dataset) return files[0]?.[1];
  const body = fieldsOf(form);
  for (const [path, file] of files) {
    if (!path.split("/").includes(".git")) body.append("files", file, path);
  }
  return body;
}

function chosenIn(form) {
  const inputs = [...form.querySelectorAll("input[type=file]")];
  return inputs.flatMap((input) => [...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
}

async function filesUnder(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...settle) => entry.file(...settle))]];
  const reader = entry.createReader();
  const found = [];
  for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length; ) {
    for (const child of batch) found.push(...(child.name === ".git" ? [] : await filesUnder(child)));
  }
  return found;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (event.defaultPrevented || "plain" in form.dataset || (form.method === "get" && !form.querySelector("output"))) return;
  event.preventDefault();
  if (form.method === "get") return look(form);
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  send(form, () => bodyOf(form, dropped.get(form) ?? chosenIn(form)), event.submitter);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
});

document.addEventListener("click", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (menu && !menu.querySelector("summary").contains(event.target)) menu.open = false;
});

// `files` may be a promise. The last reply goes first, since its fields were meant for other files.
function sendDropped(form, files) {
  send(form, async () => {
    form.querySelector("output").replaceChildren();
    dropped.set(form, await files);
    return bodyOf(form, dropped.get(form));
  });
}

function sendChosen(form) {
  const files = chosenIn(form);
  for (const input of form.querySelectorAll("input[type=file]")) input.value = "";
  if (files.length) sendDropped(form, files);
}

for (const form of document.querySelectorAll("form.drop")) {
  sendChosen(form); // On a slow connection, files can be chosen before this script has arrived.
  form.addEventListener("change", () => sendChosen(form));
  // The whole page takes the drop: a near miss would otherwise open the file in place of the console.
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    form.classList.add("over");
  });
  document.addEventListener("dragleave", () => form.classList.remove("over"));
  document.addEventListener("drop", (event) => {
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    if (!items.length) return;
    event.preventDefault();
    form.classList.remove("over");
    const lists = items.map((item) => {
      const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
      return entry?.isDirectory ? filesUnder(entry) : [[file.name, file]];
    });
    sendDropped(form, Promise.all(lists).then((found) => found.flat()));
  });
}

for (const input of document.querySelectorAll("[data-filter]")) {
  input.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const choice of document.querySelectorAll(input.dataset.filter)) {
      const text = choice.textContent.toLowerCase();
      choice.hidden = !choice.querySelector("input:checked") && !words.every((word) => text.includes(word));
    }
  });
}

// A ticked box may have further fields, which are fetched when they are first needed.
document.addEventListener("change", async ({ target }) => {
  const address = target.dataset.more;
  if (!address) return;
  delete target.dataset.more;
  target.closest("label").after(await contentOf(await request(address)));
});

addEventListener("beforeunload", (event) => document.querySelector("[data-receipt][aria-busy]") && event.preventDefault());
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelectorAll("form").forEach((form) => (form.ariaBusy = null)));
for (const input of document.querySelectorAll("[data-utc-offset]")) input.value = -new Date().getTimezoneOffset();
localize(document);
showReceipt();
