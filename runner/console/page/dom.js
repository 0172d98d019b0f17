// Names come from the model, so all text enters the page as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

export function html(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...children.filter(Boolean));
  return element;
}

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export const option = (value, label = value) => html("option", { value }, label);

let toastTimer;

export function toast(message) {
  setText($("toast"), message);
  $("toast").hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("toast").hidden = true), 7000);
}

let answer = () => {};

// Not a modal dialog, which would take the e-stop away while it is open.
export function ask(question, verb) {
  withdrawQuestion();
  setText($("question-text"), question);
  setText($("confirm"), verb);
  $("question").hidden = false;
  $("cancel").focus();
  return new Promise((resolve) => {
    answer = (yes) => {
      $("question").hidden = true;
      resolve(yes);
    };
  });
}

export const withdrawQuestion = () => answer(false);

$("confirm").onclick = () => answer(true);
$("cancel").onclick = withdrawQuestion;
$("toast").onclick = () => ($("toast").hidden = true);
addEventListener("keydown", (event) => event.key === "Escape" && withdrawQuestion());
