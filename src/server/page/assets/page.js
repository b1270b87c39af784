// The passkey ceremonies, and loading the files that did not come with the page.

/** @typedef {{ repository: string, envelope: object, challenge: string, passkeys: string[] }} Draft */
/** @typedef {{ entry: number, requests: string[], notes: string[], closing: boolean }} Recorded */

/** How many files are fetched at a time by "Load all". */
const AT_ONCE = 4;

class Refused extends Error {
  /** @param {{ code?: string, fact?: string, error?: string, details?: string[] }} reply */
  constructor(reply) {
    super(reply.error ?? [`Refused (${reply.code}): ${reply.fact}`, ...(reply.details ?? [])].join("\n"));
    this.code = reply.code;
  }
}

/** @param {ArrayBuffer} bytes @returns {string} */
const encode = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** @param {string} text @returns {Uint8Array<ArrayBuffer>} */
const decode = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));

/** @param {string} words @param {"danger" | "warn" | "done" | ""} tone */
function say(words, tone) {
  const status = document.getElementById("status");
  if (status) Object.assign(status, { textContent: words, className: words && `note ${tone}` });
}

/** @template T @param {string} path @param {unknown} body @returns {Promise<T>} */
async function post(path, body) {
  const headers = { "content-type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) });
  const isJson = response.headers.get("content-type")?.startsWith("application/json");
  const reply = isJson ? await response.json() : { error: (await response.text()) || response.statusText };
  if (!response.ok) throw new Refused(reply);
  return reply;
}

/**
 * Runs `work` on each click, one at a time, and says why if it fails.
 * @param {string} selector @param {(button: HTMLButtonElement) => Promise<void>} work
 */
function onClick(selector, work) {
  for (const button of document.querySelectorAll(selector)) {
    if (!(button instanceof HTMLButtonElement)) continue;
    button.addEventListener("click", async () => {
      if (document.body.ariaBusy === "true") return;
      document.body.ariaBusy = "true";
      try {
        say("", "");
        await work(button);
      } catch (failure) {
        const cancelled = failure instanceof DOMException && failure.name === "NotAllowedError";
        const words = failure instanceof Error ? failure.message : String(failure);
        say(cancelled ? "The passkey was not used, so nothing was signed." : words, "danger");
      } finally {
        document.body.ariaBusy = "false";
      }
    });
  }
}

/** Shows `words` on the page that comes next. @param {string} words @param {string} [address] */
function goOn(words, address) {
  sessionStorage.setItem("said", words);
  history.scrollRestoration = "manual";
  if (address) location.assign(address);
  else location.reload();
}

/** One gesture. @param {string} challenge @param {string[]} credentials */
async function assertion(challenge, credentials) {
  const allowCredentials = credentials.map((id) => ({ type: /** @type {const} */ ("public-key"), id: decode(id) }));
  const credential = await navigator.credentials.get({
    publicKey: { challenge: decode(challenge), rpId: location.hostname, allowCredentials, userVerification: "preferred" },
  });
  if (!(credential instanceof PublicKeyCredential && credential.response instanceof AuthenticatorAssertionResponse)) {
    throw new Error("The browser gave no assertion.");
  }
  const { authenticatorData, clientDataJSON, signature } = credential.response;
  return {
    credential: credential.id,
    authenticator_data: encode(authenticatorData),
    client_data: encode(clientDataJSON),
    signature: encode(signature),
  };
}

/** Has the server draft a statement, signs it, and sends it to the gate. @param {object} wish @param {boolean} land */
async function sign(wish, land) {
  /** @type {Draft} */
  const draft = await post("/draft", wish);
  const byCredential = new Map(draft.passkeys.map((line) => [line.split(" ")[2] ?? "", line]));
  const { credential, ...signed } = await assertion(draft.challenge, [...byCredential.keys()]);
  const sig = btoa(JSON.stringify({ passkey: byCredential.get(credential), ...signed }));
  say("Sending it to the gate…", "");
  /** @type {Recorded} */
  const recorded = await post("/decide", {
    repository: draft.repository,
    envelope: { ...draft.envelope, signatures: [{ sig }] },
    land,
  });
  const words = [`Recorded as entry ${recorded.entry}.`, ...recorded.notes].join("\n");
  if (!recorded.closing) return goOn(words, `/r/${recorded.requests.join(",")}`);
  document.querySelector("#decision .actions")?.remove();
  say(`${words}\nYou can close this page.`, "done");
}

/** @param {HTMLButtonElement} button @param {string} name @returns {string} */
const field = (button, name) => String(new FormData(button.form ?? undefined).get(name) ?? "").trim();

/** @param {string | undefined} list @returns {string[]} */
const items = (list) => (list ? list.split(",") : []);

onClick("#sign-in", async () => {
  /** @type {{ challenge: string, ticket: string }} */
  const { challenge, ticket } = await post("/sign-in/challenge", {});
  await post("/sign-in", { ticket, ...(await assertion(challenge, [])) });
  location.reload();
});

onClick("#sign-out", async () => {
  await post("/sign-out", {});
  location.assign("/");
});

onClick("[data-decision]", async (button) => {
  button.closest("details")?.removeAttribute("open");
  const { repository, requests, seen } = button.form?.dataset ?? {};
  const choice = { repository, requests: items(requests), seen: items(seen), reason: field(button, "reason") };
  try {
    await sign({ decision: { ...choice, decision: button.dataset.decision, for: button.dataset.for } }, "land" in button.dataset);
  } catch (failure) {
    if (!(failure instanceof Refused && failure.code === "stale-head")) throw failure;
    goOn("The move changed while this page was open, so nothing was approved. This is what it is now.");
  }
});

onClick("#create-passkey", async (button) => {
  const name = field(button, "name");
  if (!name) throw new Error("Give your name first.");
  const random = () => crypto.getRandomValues(new Uint8Array(32));
  const credential = await navigator.credentials.create({
    publicKey: {
      challenge: random(),
      rp: { id: location.hostname, name: "countersign" },
      user: { id: random(), name, displayName: name },
      // ES256, Ed25519, RS256.
      pubKeyCredParams: [-7, -8, -257].map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { residentKey: "required", userVerification: "preferred" },
    },
  });
  const response = credential instanceof PublicKeyCredential ? credential.response : null;
  const key = response instanceof AuthenticatorAttestationResponse ? response.getPublicKey() : null;
  if (!credential || !key) throw new Error("The browser did not give the passkey's public half.");
  const line = `passkey ${location.origin} ${credential.id} ${encode(key)}`;
  const shown = button.form?.elements.namedItem("passkey");
  if (shown instanceof HTMLTextAreaElement) {
    shown.value = line;
    shown.select();
    return say("The passkey is made. It does nothing until it is enrolled.", "done");
  }
  await post(location.pathname, line);
  say("The command has it. You can close this page.", "done");
});

onClick("#request-enrolment", (button) => {
  const fields = ["name", "passkey", "emails", "roles"].map((name) => [name, field(button, name)]);
  return sign({ enrolment: Object.fromEntries(fields) }, false);
});

// Enter in the reason must decide nothing.
for (const form of document.querySelectorAll("#decision, #enrolment")) {
  form.addEventListener("submit", (event) => event.preventDefault());
}

const later = () => [...document.querySelectorAll("[data-source]")];

function countUnseen() {
  const [unseen, count] = [document.getElementById("unseen"), later().length];
  if (!unseen) return;
  const all = Object.assign(document.createElement("button"), { type: "button", className: "link", textContent: "Load all" });
  all.addEventListener("click", () => {
    const waiting = later();
    const drain = async () => {
      for (let next; (next = waiting.shift()); ) await load(next);
    };
    Array.from({ length: AT_ONCE }, drain);
  });
  unseen.hidden = count === 0;
  unseen.replaceChildren(`${count} ${count === 1 ? "file has" : "files have"} not been shown yet. `, all);
}

/** @param {Element} placeholder */
async function load(placeholder) {
  if (placeholder.ariaBusy === "true") return;
  placeholder.ariaBusy = "true";
  const response = await fetch(placeholder.getAttribute("data-source") ?? "").catch(() => null);
  const html = response?.ok ? await response.text().catch(() => null) : null;
  placeholder.ariaBusy = "false";
  if (html === null) return say("A file could not be loaded. Use its button to try again.", "danger");
  placeholder.outerHTML = html;
  countUnseen();
}

const nearing = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => load(entry.target)),
  { rootMargin: "600px" },
);
for (const placeholder of later()) {
  nearing.observe(placeholder);
  placeholder.addEventListener("click", () => load(placeholder));
}
countUnseen();

const said = sessionStorage.getItem("said");
if (said) {
  sessionStorage.removeItem("said");
  const note = Object.assign(document.createElement("p"), { id: "said", className: "note", role: "status", textContent: said });
  document.querySelector("main")?.prepend(note);
}
