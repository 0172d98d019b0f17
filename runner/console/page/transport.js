// Pause, step, rate and scrub: there only while every device is simulated.

import { $, setText } from "./dom.js";
import { on, run, send } from "./run.js";

let dragging = false;
let furthestS = 0;
let earliestS = 0;

on("hello", (fresh) => {
  if (fresh) furthestS = earliestS = 0;
});

on("event", ({ kind, t }) => {
  if (kind === "swap") earliestS = t;
});

on("status", () => {
  const { recording, paced, history_s: historyS } = run.hello;
  $("transport").hidden = !recording && (!paced || run.devices.some((device) => device.real));
  $("scrub").disabled = !recording && !historyS;
  setText($("pause"), run.status.paused ? "Play" : "Pause");
  $("pause").classList.toggle("primary", run.status.paused);
  $("step").disabled = !run.status.paused;
  for (const button of $("rates").children) {
    button.ariaPressed = Number(button.value) === run.status.rate;
  }
});

const showTime = () => setText($("scrub-time"), `${Number($("scrub").value).toFixed(2)} s`);

on("refresh", () => {
  furthestS = Math.max(furthestS, run.t);
  if (dragging) return;
  const { recording, history_s: historyS } = run.hello;
  $("scrub").min = recording?.start_s ?? Math.min(run.t, Math.max(earliestS, furthestS - historyS));
  $("scrub").max = recording?.end_s ?? run.t;
  $("scrub").value = run.t;
  showTime();
});

$("pause").onclick = () => send({ type: run.status.paused ? "resume" : "pause" });
$("step").onclick = () => send({ type: "step" });
for (const button of $("rates").children) {
  button.onclick = () => send({ type: "set_rate", rate: Number(button.value) });
}
$("scrub").onpointerdown = () => (dragging = true);
$("scrub").onpointerup = $("scrub").onpointercancel = () => setTimeout(() => (dragging = false));
$("scrub").oninput = showTime;
$("scrub").onchange = () => {
  // The oldest moment slips out of the history while the bar is being dragged.
  const oldest = run.hello.recording ? 0 : furthestS - run.hello.history_s * 0.98;
  send({ type: "scrub", t: Math.max(0, oldest, Number($("scrub").value)) });
};
