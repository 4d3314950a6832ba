// Requests from a page, and their replies as elements. Only the server's own pages are ever inserted as HTML.

let token = document.querySelector("meta[name=csrf]").content;
let signingIn;

export function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const year = moment.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.title = moment.toString();
    time.textContent = moment.toLocaleString([], { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  }
}

export function parse(html) {
  const holder = document.createElement("template");
  holder.innerHTML = html;
  localize(holder.content);
  return holder.content;
}

// Each part of a reply that has `data-swap` takes the place of the page's element of that id. Returns the rest.
export function swap(content) {
  for (const part of content.querySelectorAll("[data-swap]")) {
    part.remove();
    document.getElementById(part.id)?.replaceWith(part);
  }
  return content;
}

export function complaint(text) {
  return Object.assign(document.createElement("p"), { className: "notice error", role: "alert", textContent: text });
}

export async function contentOf(reply) {
  const isPage = reply.headers.get("content-type")?.startsWith("text/html");
  return isPage ? parse(await reply.text()) : complaint(`The server answered ${reply.status}.`);
}

async function fetchOnce(address, options) {
  const reply = await fetch(address, { ...options, headers: { "x-csrf-token": token } });
  token = reply.headers.get("x-csrf-token") || token; // Each sign-in has its own, and another tab may have signed in.
  return reply;
}

// Like `fetch`. If the sign-in has expired, it asks for the key over the page and then tries again.
export async function request(address, options) {
  const reply = await fetchOnce(address, options);
  if (reply.status !== 401) return reply;
  signingIn ??= signIn(reply.clone()).finally(() => (signingIn = null));
  return (await signingIn) ? fetchOnce(address, options) : reply;
}

// A 401 holds a notice and the dialog. Resolves to whether the user signed in.
async function signIn(refusal) {
  const dialog = (await contentOf(refusal)).querySelector("template")?.content.firstElementChild;
  if (!dialog) return false;
  const form = dialog.querySelector("form");
  form.addEventListener("submit", async (event) => {
    if (event.submitter?.formMethod === "dialog") return;
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form));
    const reply = await fetchOnce(form.action, { method: "POST", body }).catch(() => null);
    if (reply?.ok) return dialog.close("signed in");
    form.querySelector("output").replaceChildren(reply ? await contentOf(reply) : complaint("The request did not get through."));
  });
  document.body.append(dialog);
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed));
  dialog.remove();
  return dialog.returnValue === "signed in";
}
