// Buttons, fields and forms.

/** An element with these properties, such as an id or a handler. */
export function tag(name, properties, ...children) {
  return Object.assign(element(name, "", ...children), properties);
}

export function button(label, onclick, properties = {}) {
  return tag("button", { type: "button", onclick, ...properties }, label);
}

export function submitButton(label) {
  return tag("button", { type: "submit", className: "primary" }, label);
}

/** A form that calls `submit`, also on Ctrl+Enter, and `cancel` on Escape. */
export function form({ submit, cancel, ...properties }, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit?.();
  };
  const onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      event.currentTarget.requestSubmit();
    } else if (event.key === "Escape" && cancel) {
      event.preventDefault();
      cancel();
    }
  };
  return tag("form", { onsubmit, onkeydown, ...properties }, ...children);
}

export function labelled(label, control, className = "") {
  return element("label", `field ${className}`, element("span", "", label), control);
}

export function textArea(value, change, properties = {}) {
  return tag("textarea", { value, rows: 3, dir: "auto", oninput: (event) => change(event.target.value), ...properties });
}

/** A field of one line. Its value stays text as it was typed, even where it is a number. */
export function input(type, value, change, properties = {}) {
  return tag("input", { type, value, oninput: (event) => change(event.target.value), ...properties });
}

export function checkbox(label, checked, change, title = "") {
  const box = tag("input", { type: "checkbox", checked, oninput: (event) => change(event.target.checked) });
  return tag("label", { className: "check", title }, box, label);
}

/** A list of `[value, words]` to choose from. `change` gets the value with its type. */
export function select(choices, chosen, change) {
  const options = choices.map(([, words], place) => new Option(words, place));
  const list = tag("select", { oninput: (event) => change(choices[event.target.value][0]) }, ...options);
  list.value = choices.findIndex(([value]) => value === chosen);
  return list;
}

export function remark(...children) {
  return element("p", "remark", ...children);
}
