// The words for branches and units.

import { bench } from "./bench.js";

const ROLES = { system: "System", user: "User", assistant: "Assistant", tool: "Tool", context: "Context" };

export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function roleName(role) {
  return ROLES[role] ?? role;
}

/** Such as "sentence 3". */
export function unitName(index) {
  return `${bench.offer.unit} ${index + 1}`;
}

export function branchName({ id }) {
  return `Branch ${id}`;
}

/** The last thing that the user said before a branch's response. */
export function promptOf(branch) {
  const message = branch.messages.findLast(({ role }) => role === "user") ?? branch.messages.at(-1);
  return message?.content || branch.transcript || "(no prompt)";
}

/** How a branch came about, such as "sentence 3 of branch 1 edited". */
export function originOf(branch) {
  if (branch.made_by === "transcript") return "from the study";
  if (branch.made_by === "prompt") return branch.units[0]?.by_hand ? "begun by you" : "as the model wrote it";
  const isOfFirst = branch.parent === branch.root;
  const place = unitName(branch.fork) + (isOfFirst ? "" : ` of branch ${branch.parent}`);
  return { edit: `${place} edited`, delete: `${place} deleted`, push: `pushed before ${place}` }[branch.made_by] ?? `written again from ${place}`;
}
