// What is always in view: the state, the devices, and the ways to stop.

import { $, ask, html, option, setText, withdrawQuestion } from "./dom.js";
import { estop, on, run, send } from "./run.js";

const LINK_LABELS = {
  connecting: "CONNECTING",
  lost: "NO CONNECTION",
  refused: "NO CONNECTION",
  ended: "RUN ENDED",
};
const LOST =
  "The connection to the run is lost. What you see is old, the motor may still be running, " +
  "and this e-stop may not reach it. Reconnecting…";

let lastRowsAt = performance.now();

function describe(device) {
  const kind = device.emulated ? "REAL (emulated)" : device.real ? "REAL" : "simulated";
  return kind + (device.unprotected ? ", UNPROTECTED" : "");
}

const listDevices = (devices) => devices.map((each) => `${each.name}: ${describe(each)}`).join("; ");

function deviceChip(device) {
  const warning = "Nothing turns this output off if the loop dies";
  return html(
    "span",
    { className: `device${device.real ? " real" : ""}` },
    html("b", {}, describe({ ...device, unprotected: false })),
    device.name,
    html("small", {}, device.driver),
    device.unprotected && html("b", { className: "unprotected", title: warning }, "UNPROTECTED"),
  );
}

function tamperChip([signal, { kind, origin }]) {
  const who = origin === run.hello.client ? "you" : origin;
  const release = html("button", { onclick: () => send({ type: "release", signal }) }, "Release");
  return html("span", {}, html("b", {}, signal), `${kind} by ${who}`, release);
}

function loopIsSilent() {
  if (run.link !== "live" || run.status.paused || run.hello.recording) return false;
  const expectedS = run.hello.tick_s / run.status.rate + 1 / run.hello.hz;
  return performance.now() - lastRowsAt > 2000 + 2000 * expectedS;
}

function bannerText() {
  const fault = run.status?.fault ? `Fault: ${run.status.fault}` : "";
  if (run.link === "lost") return LOST;
  if (run.link === "refused") return run.reason;
  if (run.link === "ended") return `The run has ended. This page will join the next one. ${fault}`;
  return fault || (loopIsSilent() ? "The loop sends no samples. These values are old." : "");
}

function showBanner() {
  const text = bannerText();
  setText($("banner"), text);
  $("banner").toggleAttribute("hidden", !text);
}

function showState() {
  const live = run.link === "live";
  const label = live ? (run.status.busy ?? run.status.state).toUpperCase() : LINK_LABELS[run.link];
  document.body.dataset.link = run.link;
  document.body.dataset.state = live ? run.status.state : "";
  setText($("state"), label);
  document.title = `${label} · ${run.hello?.model.name ?? "bdsim-hil"}`;
  for (const id of ["switches", "tampered", "controls", "transport", "variant"]) {
    $(id).disabled = !live;
  }
  showBanner();
}

/** A button that is rebuilt between the press and the release loses its click. */
function rebuild(element, items, make) {
  const key = JSON.stringify([run.hello.client, items]);
  if (element.shown !== key) element.replaceChildren(...items.map(make));
  element.shown = key;
}

on("hello", () => {
  const { model, profiles, recording } = run.hello;
  setText($("model"), model.name);
  $("profile").replaceChildren(...profiles.map(({ name }) => option(name, `Profile: ${name}`)));
  $("profile").hidden = profiles.length < 2;
  $("switches").hidden = $("estop").hidden = Boolean(recording);
  document.body.classList.toggle("recording", Boolean(recording));
  lastRowsAt = performance.now();
});

let situation = "";

on("status", () => {
  const { state, busy, profile, tampered } = run.status;
  // An answer holds only for the situation that the question described.
  if (situation !== `${state} ${profile}`) withdrawQuestion();
  situation = `${state} ${profile}`;
  rebuild($("devices"), run.devices, deviceChip);
  rebuild($("tampered"), Object.entries(tampered), tamperChip);
  $("tampered").hidden = Object.keys(tampered).length === 0;
  $("profile").value = profile;
  $("arm").disabled = state !== "disarmed" || Boolean(busy);
  $("disarm").disabled = state !== "armed" && busy !== "arming";
  $("clear").disabled = state !== "faulted";
  showState();
});

on("link", () => {
  withdrawQuestion();
  lastRowsAt = performance.now();
  showState();
});

on("delta", (delta) => {
  if (delta.rows || run.status.paused) lastRowsAt = performance.now();
});

on("refresh", () => {
  const notes = [run.hello.recording && "RECORDING", `t = ${run.t.toFixed(3)} s`];
  setText($("clock"), [...notes, run.status.paused && "paused"].filter(Boolean).join(" · "));
  showBanner();
});

function stop() {
  if (!run.hello?.recording) estop();
  withdrawQuestion();
}

// On the press, since a finger that slides off the button makes no click.
$("estop").onpointerdown = stop;
$("estop").onclick = (event) => event.detail === 0 && stop();

for (const type of ["keydown", "keyup"]) {
  const takeSpace = (event) => {
    if (event.key !== " " || run.hello?.recording) return;
    event.preventDefault();
    if (type === "keydown" && !event.repeat) stop();
  };
  addEventListener(type, takeSpace, { capture: true });
}

// Space is taken, so Enter ticks a box.
addEventListener("keydown", ({ key, target }) => {
  if (key === "Enter" && target.type === "checkbox") target.click();
});

$("disarm").onclick = () => send({ type: "disarm" });
$("clear").onclick = () => send({ type: "clear" });

$("arm").onclick = async () => {
  const question = `Arm? The outputs will be driven. ${listDevices(run.devices)}`;
  if (await ask(question, "Arm")) send({ type: "arm" });
};

$("profile").onchange = async () => {
  const name = $("profile").value;
  $("profile").value = run.status.profile;
  const { devices } = run.hello.profiles.find((each) => each.name === name);
  const question = `Swap to ${name}? ${listDevices(devices)}`;
  if (await ask(question, "Swap")) send({ type: "swap_profile", name });
};
