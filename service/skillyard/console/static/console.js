// Forms are sent from here so that a refusal leaves what was typed in place. Only the server's own pages are ever
// inserted as HTML.

const headers = { "x-csrf-token": document.querySelector("meta[name=csrf]").content };
const NEWS_MILLISECONDS = 1000;

function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const year = moment.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.title = moment.toString();
    time.textContent = moment.toLocaleString([], { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  }
}

function parse(html) {
  const holder = document.createElement("template");
  holder.innerHTML = html;
  localize(holder.content);
  return holder.content;
}

function complaint(text) {
  return Object.assign(document.createElement("p"), { className: "notice error", role: "alert", textContent: text });
}

// `gather` may take a while, as a dropped folder does, and the form is busy meanwhile.
async function send(form, gather) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  let shown;
  try {
    const reply = await fetch(form.getAttribute("action"), { method: "POST", headers, body: await gather() });
    if (reply.headers.has("location")) return location.assign(reply.headers.get("location"));
    const isPage = reply.headers.get("content-type")?.startsWith("text/html");
    shown = isPage ? parse(await reply.text()) : complaint(`The server answered ${reply.status}.`);
  } catch (error) {
    shown = complaint(`The request did not get through (${error.message}).`);
  }
  form.ariaBusy = null;
  form.querySelector("output")["keep" in form.dataset ? "prepend" : "replaceChildren"](shown);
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
  if (form.method !== "post" || "plain" in form.dataset) return;
  event.preventDefault();
  if (!form.dataset.confirm || confirm(form.dataset.confirm)) send(form, () => bodyOf(form, chosenIn(form)));
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
  if (event.key === "Escape") document.querySelector(".menu[open]")?.removeAttribute("open");
});

document.addEventListener("click", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (menu && !menu.querySelector("summary").contains(event.target)) menu.open = false;
});

for (const form of document.querySelectorAll("form.drop")) {
  form.addEventListener("change", ({ target }) => {
    if (!target.files?.length) return;
    const files = chosenIn(form);
    target.value = "";
    send(form, () => bodyOf(form, files));
  });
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
    send(form, async () => bodyOf(form, (await Promise.all(lists)).flat()));
  });
}

for (const input of document.querySelectorAll("[data-filter]")) {
  input.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const choice of document.querySelectorAll(input.dataset.filter)) {
      const text = choice.textContent.toLowerCase();
      choice.hidden = !choice.querySelector(":checked") && !words.every((word) => text.includes(word));
    }
  });
}

// The timeline's last item says where to ask for more. Each answer replaces it, and the last has no such item.
async function follow(timeline) {
  for (let last; (last = timeline.querySelector(":scope > [data-news]")); ) {
    await new Promise((wake) => setTimeout(wake, NEWS_MILLISECONDS));
    try {
      const reply = await fetch(last.dataset.news, { headers });
      if (reply.headers.has("location") || reply.status === 404) break;
      if (reply.status !== 200) continue;
      const news = parse(await reply.text());
      const watching = !("still" in last.dataset) && last.getBoundingClientRect().top < innerHeight;
      last.replaceWith(news);
      if (watching) timeline.lastElementChild?.scrollIntoView({ block: "nearest" });
    } catch {
      last.firstElementChild.textContent = "Waiting for the server…";
    }
  }
  history.replaceState(null, "", timeline.dataset.page);
  location.reload();
}

addEventListener("pageshow", () => document.querySelectorAll("form").forEach((form) => (form.ariaBusy = null)));
localize(document);
const live = document.querySelector("[data-news]");
if (live) follow(live.parentElement);
