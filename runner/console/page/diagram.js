// The diagram with its live values. A click on a signal opens its menu.

import { reveal } from "./controls.js";
import { $, html, setText, svg } from "./dom.js";
import { MOST_LETTERS, layOut } from "./layout.js";
import { openMenu } from "./menu.js";
import { format } from "./numbers.js";
import { on, run } from "./run.js";

const SMALLEST_SCALE = 0.7;

let readouts = [];
let marks = [];

const shorten = (text) => (text.length > MOST_LETTERS ? `${text.slice(0, MOST_LETTERS - 1)}…` : text);

function brief(value) {
  if (value === undefined) return "";
  if (!Array.isArray(value)) return format(value, Math.abs(value) < 0.1 ? 2 : 4);
  return `[${format(value.flat(Infinity)[0], 2)}…]`;
}

function clickable(element, signal, alsoDo = () => {}) {
  const open = (event) => {
    const { left, bottom } = element.getBoundingClientRect();
    alsoDo();
    openMenu(signal, event.clientX || left, event.clientY || bottom);
  };
  element.classList.add("clickable");
  element.addEventListener("click", open);
  if (element instanceof SVGElement) {
    element.setAttribute("tabindex", 0);
    element.setAttribute("role", "button");
    element.addEventListener("keydown", (event) => event.key === "Enter" && open(event));
    element.prepend(svg("title", {}, `${signal}: plot, override, disturb or fault`));
  }
  marks.push([signal, element]);
  return element;
}

function drawBlock({ block, x, y, width, height }) {
  const terminal = [...run.hello.sensors, ...run.hello.actuators].includes(block.name);
  const middle = x + width / 2;
  const group = svg(
    "g",
    { class: `block${terminal ? " terminal" : ""}`, "data-block": block.name },
    svg("rect", { x, y: y - height / 2, width, height, rx: 6 }),
    svg("text", { x: middle, y: y - 2 }, shorten(block.name)),
    svg("text", { x: middle, y: y + 12, class: "type" }, shorten(block.type)),
  );
  const [signal] = block.outputs;
  return signal === undefined ? group : clickable(group, signal, () => reveal(block.name));
}

function drawSignal(signal, x, y, edges) {
  const readout = svg("text", { x: x + 5, y: y - 5 });
  const paths = edges.length ? edges.map(({ path }) => path) : [`M${x} ${y}h14`];
  const heads = edges.map(({ to, toOffset }) => `M${to.x} ${to.y + toOffset}l-7 -3.5v7z`);
  readouts.push([signal, readout]);
  const group = svg(
    "g",
    { class: "signal", "data-signal": signal },
    svg("path", { d: paths.join(""), class: "reach" }),
    svg("path", { d: paths.join(""), class: "wire" }),
    svg("path", { d: heads.join(""), class: "head" }),
    readout,
  );
  return clickable(group, signal);
}

function draw(diagram) {
  const { width, height, nodes, edges, outputY } = layOut(diagram);
  const signals = nodes.flatMap((node) => {
    return node.block.outputs.map((signal, port) => {
      const leaving = edges.filter((edge) => edge.from === node && edge.signal === signal);
      return drawSignal(signal, node.x + node.width, outputY(node, port), leaving);
    });
  });
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}` }, ...signals, ...nodes.map(drawBlock));
  Object.assign(picture.style, { maxWidth: `${width * 1.2}px`, minWidth: `${width * SMALLEST_SCALE}px` });
  return picture;
}

on("hello", (fresh) => {
  if (!fresh) return;
  const { diagram, taps } = run.hello;
  [readouts, marks] = [[], []];
  $("diagram").replaceChildren(...(diagram.blocks.length ? [draw(diagram)] : []));
  const drawn = new Set(marks.map(([signal]) => signal));
  const others = taps.filter(({ name }) => !drawn.has(name) && !drawn.has(name.split("/")[0]));
  $("taps").replaceChildren(...others.map(({ name }) => clickable(html("button", {}, name), name)));
  $("diagram-panel").hidden = marks.length === 0;
});

on("status", () => {
  for (const [signal, element] of marks) {
    element.classList.toggle("tampered", Object.hasOwn(run.status.tampered, signal));
  }
  $("diagram").classList.toggle("real", run.devices.some((device) => device.real));
});

on("refresh", () => {
  for (const [signal, readout] of readouts) {
    setText(readout, brief(Object.hasOwn(run.values, signal) ? run.values[signal] : undefined));
  }
});
