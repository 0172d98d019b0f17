// The parameters, grouped by block or device, with the variants and the download.

import { $, html, option, toast } from "./dom.js";
import { format, tidy } from "./numbers.js";
import { on, run, send } from "./run.js";
import { hasValue, widgetFor } from "./widgets.js";

const FOLD_ABOVE = 14;

let rows = new Map();
let builtFor = "";

const same = (one, other) => format(one, 12) === format(other, 12);
const startOf = (name) => run.hello.initial_values[name];
const isTuned = ({ name, value }) => startOf(name) !== undefined && !same(value, startOf(name));

function makeRow(parameter, label) {
  const { name, unit, mutable } = parameter;
  const widget = widgetFor(parameter, showValues);
  const undo = html("button", { className: "undo", "aria-label": `Restore ${name}` }, "↺");
  undo.title = `Back to ${format(startOf(name), 6)}`;
  undo.onclick = () => send({ type: "set_param", name, value: startOf(name) });
  const title = html("span", { className: "name", title: name }, label, unit && html("small", {}, unit));
  const element = html("div", { className: "control" }, title, ...widget.elements, undo);
  // An infinite value cannot be sent.
  undo.disabled = !mutable || startOf(name) === null;
  rows.set(name, { element, label, show: widget.show, finite: hasValue(parameter) });
  return element;
}

function build(parameters) {
  const owners = new Map();
  rows = new Map();
  for (const parameter of parameters) {
    const dot = parameter.name.lastIndexOf(".");
    const fixed = !parameter.mutable && !run.hello.recording;
    const owner = fixed ? null : parameter.name.slice(0, Math.max(0, dot));
    const row = makeRow(parameter, fixed ? parameter.name : parameter.name.slice(dot + 1));
    owners.set(owner, [...(owners.get(owner) ?? []), row]);
  }
  const rank = (owner) => (owner === null ? 2 : Number(owner.startsWith("devices.")));
  const groups = [...owners].sort(([one], [other]) => rank(one) - rank(other));
  const group = ([owner, members]) => {
    const open = owner !== null && (rank(owner) === 0 || parameters.length <= FOLD_ABOVE);
    return html("details", { open }, html("summary", {}, owner ?? "fixed for this run"), ...members);
  };
  const none = html("p", { className: "note" }, "This model has no parameters.");
  $("controls").replaceChildren(...(groups.length ? groups.map(group) : [none]));
  $("control-filter").hidden = parameters.length <= 2 * FOLD_ABOVE;
  $("control-filter").value = "";
}

function showValues() {
  const { parameters, variants } = run.status;
  const values = new Map(parameters.map(({ name, value }) => [name, value]));
  for (const parameter of parameters) {
    const { element, label, finite } = rows.get(parameter.name);
    if (finite !== hasValue(parameter)) element.replaceWith(makeRow(parameter, label));
    const row = rows.get(parameter.name);
    row.show(parameter.value);
    row.element.classList.toggle("tuned", isTuned(parameter));
  }
  const holds = (variant) => Object.entries(variant).every(([name, value]) => same(values.get(name), value));
  $("variant").value = Object.keys(variants).find((name) => holds(variants[name])) ?? "";
}

on("status", () => {
  const { parameters, variants } = run.status;
  const shapes = parameters.map((each) => ({ ...each, value: [each.value].flat(2).length }));
  const key = JSON.stringify([run.hello.run, shapes, Object.keys(variants)]);
  if (key !== builtFor) {
    builtFor = key;
    build(parameters);
    const names = Object.keys(variants);
    const prompt = html("option", { value: "", disabled: true }, "Variant…");
    $("variant").replaceChildren(prompt, ...names.map((name) => option(name)));
    $("variant").hidden = names.length === 0;
  }
  showValues();
});

/** Unfold a block's parameters, and bring them into view. */
export function reveal(block) {
  const group = [...$("controls").children].find((each) => each.firstChild.textContent === block);
  if (!group) return;
  group.open = true;
  if (matchMedia("(min-width: 1000px)").matches) group.scrollIntoView({ block: "nearest" });
}

/** JSON is YAML, so a value needs no other quoting. */
function fragment(tuned) {
  const text = (value) => JSON.stringify(value, (_, each) => (typeof each === "number" ? tidy(each) : each));
  const line = ({ name, value, min, max, unit }) => {
    const key = /^[A-Za-z_]\w*(\.\w+)+$/.test(name) ? name : text(name);
    const fields = Object.entries({ value, min, max, unit: unit || null }).filter(([, each]) => each !== null);
    return `  ${key}: {${fields.map(([field, each]) => `${field}: ${text(each)}`).join(", ")}}\n`;
  };
  return `params:\n${tuned.map(line).join("")}`;
}

$("download").onclick = () => {
  const tuned = run.status?.parameters.filter(isTuned) ?? [];
  if (tuned.length === 0) return toast("No parameter differs from its value at the start.");
  const href = URL.createObjectURL(new Blob([fragment(tuned)], { type: "application/yaml" }));
  html("a", { href, download: "tuned.yaml" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
};

$("variant").onchange = async ({ target }) => {
  if (!(await send({ type: "set_variant", name: target.value }))) showValues();
};

$("control-filter").oninput = ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const [name, { element }] of rows) element.hidden = !name.toLowerCase().includes(wanted);
  for (const group of $("controls").querySelectorAll("details")) {
    group.hidden = !group.querySelector(".control:not([hidden])");
    if (wanted) group.open = true;
  }
};
