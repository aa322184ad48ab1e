// The atlas's front page: its form, and what a square opens. resolve/together.py must give the same answers.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const form = document.getElementById("form");
const boxes = [...form.querySelectorAll("[name=package]")];

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function shellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}

function copyable(text) {
  const code = element("pre", {}, text);
  const button = element("button", { type: "button", className: "copy" }, "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(code); // a page that is not served by https has no clipboard
    await navigator.clipboard?.writeText(text).then(() => (button.textContent = "Copied"), () => {});
  };
  return element("div", { className: "command" }, code, button);
}

// One offer from each list, so that none requires what another forbids.
function firstThatAgree(choices, chosen) {
  if (!choices.length) return chosen;
  for (const offer of choices[0]) {
    if (chosen.some((other) => other.id in offer.disputes)) continue;
    const whole = firstThatAgree(choices.slice(1), [...chosen, offer]);
    if (whole) return whole;
  }
  return null;
}

// The offers that go together under this torch, or else why there are none.
function combine(torch, packages, gpu) {
  if (gpu && !torch.gpus.includes(gpu)) return "its default build has no code for this GPU";
  const choices = [];
  for (const name of packages) {
    const offered = torch.packages[name];
    if (typeof offered === "string") return `${name}: ${offered}`;
    const fitting = offered.filter((offer) => !offer.lacks.includes(gpu));
    if (!fitting.length) return `${offered[0].id} holds no code for this GPU`;
    choices.push(fitting);
  }
  const chosen = firstThatAgree(choices, []);
  if (chosen) return chosen;
  const best = choices.map((fitting) => fitting[0]);
  const one = best.find((offer) => best.some((other) => other.id in offer.disputes));
  const other = best.find((each) => each.id in one.disputes);
  return `${one.id} and ${other.id} need different releases of ${one.disputes[other.id]}`;
}

function showCombination({ release, offers }, gpuName, gpu, isOpen) {
  const words = ["knowngood", "install", ...new Set([`torch==${release}`, ...offers.flatMap((offer) => offer.pins)])];
  if (gpuName) words.push("--gpu", gpuName);
  const doubtsAbout = (offer) => offers.map((other) => offer.doubts[other.id]).filter(Boolean);
  const isProved = offers.every((offer) => offer.proved && !doubtsAbout(offer).length);
  const mark = element("span", { className: `mark ${isProved ? "loads" : "error"}` }, isProved ? "✓" : "not all tried");
  const items = offers.map((offer) => {
    const isForAnotherGpu = gpu && offer.builtFor.length && !offer.builtFor.includes(gpu);
    const texts = [...doubtsAbout(offer), ...(isForAnotherGpu ? [data.builtForAnotherGpu] : []), ...offer.notes];
    const notes = texts.map((note) => element("div", { className: "quiet" }, note));
    return element("li", {}, element("b", {}, offer.id), `: ${offer.proof}`, ...notes);
  });
  return element(
    "details",
    { className: `change combination${isProved ? " proved" : ""}`, open: isOpen },
    element("summary", {}, mark, ` torch ${release}`),
    copyable(words.map(shellWord).join(" ")),
    element("ul", {}, ...items),
  );
}

function showAnswer() {
  const packages = boxes.filter((box) => box.checked).map((box) => box.value);
  const gpu = form.gpu.selectedOptions[0].dataset.capability;
  const answer = document.getElementById("answer");
  for (const row of document.querySelectorAll("tr[data-package]")) {
    row.hidden = packages.length > 0 && !packages.includes(row.dataset.package);
  }
  if (!packages.length) {
    answer.replaceChildren(element("p", { className: "quiet" }, "Pick the packages that you need."));
    return;
  }
  if (data.gpusOfAnotherPlatform.includes(form.gpu.value)) {
    const headline = "This GPU comes only in Arm machines, and these results are for x86-64. This reads the wheels for Arm:";
    const words = ["knowngood", "lookup", ...packages, "--gpu", form.gpu.value];
    if (form.torch.value) words.push("--torch", form.torch.value);
    answer.replaceChildren(element("p", { className: "headline" }, headline), copyable(words.map(shellWord).join(" ")));
    return;
  }
  const working = [];
  const obstacles = [];
  for (const torch of data.torches) {
    const found = combine(torch, packages, gpu);
    const isAsked = !form.torch.value || form.torch.value === torch.release;
    if (typeof found !== "string") working.push({ release: torch.release, offers: found, isAsked });
    else if (isAsked) obstacles.push(element("li", {}, `torch ${torch.release}: ${found}`));
  }
  const asked = working.filter((combination) => combination.isAsked);
  const shown = asked.length ? asked : working;
  const parts = shown.map((combination, place) => showCombination(combination, form.gpu.value, gpu, place === 0));
  const whyNot = element("ul", { className: "obstacles" }, ...obstacles);
  if (asked.length && obstacles.length) {
    parts.push(element("details", { className: "change" }, element("summary", {}, "Why not the others"), whyNot));
  } else if (!asked.length) {
    const headline = form.torch.value ? `Not with torch ${form.torch.value}.` : "No torch is known to work with all of them.";
    const instead = working.length ? [element("p", { className: "headline" }, "With another torch:")] : [];
    parts.unshift(element("p", { className: "headline" }, headline), whyNot, ...instead);
  }
  answer.replaceChildren(...parts);
}

function showSquare(name, torch) {
  const parts = [element("h2", {}, `${name} with torch ${torch}`)];
  for (const result of data.squares[name][torch]) {
    const mark = element("span", { className: `mark ${result.mark.style}` }, result.mark.sign);
    parts.push(element("h3", {}, mark, ` ${result.title}: ${result.mark.words}`));
    parts.push(element("ul", {}, ...result.lines.map((line) => element("li", {}, line))), ...result.code.map(copyable));
    if (result.link) parts.push(element("a", { href: result.link }, "All about this cell"));
  }
  const dialog = document.getElementById("square");
  dialog.querySelector("div").replaceChildren(...parts);
  dialog.showModal();
}

// The address holds the question, so that it can be sent to someone.
function readAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  for (const select of [form.gpu, form.torch]) {
    select.value = asked.get(select.name) ?? "";
    select.selectedIndex = Math.max(select.selectedIndex, 0);
  }
  for (const box of boxes) box.checked = asked.getAll("package").includes(box.value);
  showAnswer();
}

function onInput() {
  const typed = form.find.value.trim().toLowerCase().replaceAll("_", "-");
  for (const box of boxes) box.parentElement.hidden = !box.checked && !box.parentElement.textContent.includes(typed);
  document.getElementById("none").hidden = boxes.some((box) => box.parentElement.textContent.includes(typed));
  const fields = [...new FormData(form)].filter(([name, value]) => value && name !== "find");
  history.replaceState(null, "", `#${new URLSearchParams(fields)}`);
  showAnswer();
}

for (const [capability, models] of [...data.gpus].reverse()) {
  const options = models.map((model) => element("option", {}, model));
  for (const option of options) option.dataset.capability = capability;
  form.gpu.append(element("optgroup", { label: `compute capability ${capability}` }, ...options));
}
form.torch.append(...data.torches.map((torch) => element("option", {}, torch.release)));
form.oninput = onInput;
form.onsubmit = (event) => event.preventDefault();
for (const button of document.querySelectorAll("td button")) {
  button.onclick = () => showSquare(button.closest("tr").dataset.package, button.dataset.torch);
}
addEventListener("hashchange", readAddress);
readAddress();
