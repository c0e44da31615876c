// Who is asking: a demo user, someone whom a proxy signed in, or the holder of a pasted token.

import { byId, element, isolated } from "./elements.js";
import { Problem, get } from "./service.js";

// The token lives here and nowhere else.
let headers = {};

export const credentials = () => headers;

export const hasToken = () => "Authorization" in headers;

export function offerUsers(users, onSwitch) {
  const choices = users.map((principal, index) => {
    const radio = element("input", { type: "radio", name: "user" });
    radio.checked = index === 0;
    radio.addEventListener("change", () => {
      actAs(principal);
      onSwitch();
    });
    return element("label", {}, radio, described(principal));
  });
  actAs(users[0]);
  byId("user-list").replaceChildren(...choices);
  byId("users").hidden = false;
  byId("ask").hidden = false;
}

/** Ask the service whether a proxy already adds a token. If none does, offer to take one. */
export async function recognise() {
  try {
    showAccount(await get("v1/me"));
  } catch (error) {
    if (error.status !== 401) throw error;
    showAccount(null);
  }
}

export async function signIn(pasted) {
  const token = pasted.trim().replace(/^Bearer\s+/i, "");
  // `fetch` would refuse the header in a way that looks like a network failure.
  if (!/^[!-~]+$/.test(token)) {
    throw new Problem("That is not a token", "A token is ASCII with no spaces. Copy it again.");
  }
  const offered = { Authorization: `Bearer ${token}` };
  const principal = await get("v1/me", offered);
  headers = offered;
  showAccount(principal);
}

export function signOut() {
  headers = {};
  showAccount(null);
}

function actAs({ user, groups, tenant }) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const ascii = JSON.stringify({ user, groups, tenant }).replace(/[^ -~]/g, escaped);
  headers = { "X-Rag-Principal": ascii };
}

function showAccount(principal) {
  const name = principal ? ["Signed in as ", ...described(principal)] : [];
  byId("account-name").replaceChildren(...name);
  byId("account").hidden = byId("ask").hidden = !principal;
  byId("sign-in").hidden = Boolean(principal);
  byId("sign-out").hidden = !hasToken();
}

function described({ user, groups, tenant }) {
  const memberships = [groups.join(", "), tenant && `tenant ${tenant}`].filter(Boolean).join(" · ");
  return [
    element("b", {}, isolated(user)),
    " ",
    element("small", { title: memberships }, isolated(memberships || "no groups")),
  ];
}
