// One model's card. Text from the server is only ever set as textContent.

import { runMicrophone } from "./microphone.js";
import { formatNumber } from "./plot.js";
import { Results } from "./results.js";
import { runFile } from "./upload.js";

function describeTensor({ name, type, axes, unknown_rank, optional }) {
  const sizes = axes.map((axis) => (axis.size >= 0 ? axis.size : axis.name || "?"));
  const element = type.replace("DATA_TYPE_", "").toLowerCase();
  return `${name} ${element} [${unknown_rank ? "..." : sizes}]${optional ? ", optional" : ""}`;
}

function describeSessions({ streams, why_not_streaming, session, audio }) {
  if (!streams) return `none: ${why_not_streaming}`;
  if (audio) {
    const delay = 1000 * Math.max(...audio.outputs.map((output) => output.delay_seconds));
    return `audio at ${formatNumber(audio.sample_rate)} Hz, with a delay of ${formatNumber(delay)} ms`;
  }
  const kind = session.kind.replace("SESSION_KIND_", "").toLowerCase();
  return session.window ? `${kind} of ${session.window} frames` : kind;
}

function element(tag, textContent, className = "") {
  return Object.assign(document.createElement(tag), { textContent, className });
}

export class ModelCard {
  #info = null;
  #stopMicrophone = null;
  // Only the newest run may write to the card.
  #results = null;

  constructor(name) {
    this.element = document.querySelector("#model").content.firstElementChild.cloneNode(true);
    this.element.ariaLabel = this.#part("h3").textContent = name;
    const chooser = this.#part("input");
    this.#part(".choose").onclick = () => chooser.click();
    chooser.onchange = () => {
      this.#runFile(chooser.files[0]);
      chooser.value = "";
    };
    this.#part(".speak").onclick = () => this.#toggleMicrophone();
    this.element.ondragover = () => this.element.classList.add("dropping");
    this.element.ondragleave = () => this.element.classList.remove("dropping");
    this.element.ondrop = ({ dataTransfer }) => {
      this.element.classList.remove("dropping");
      this.#runFile(dataTransfer.files[0]);
    };
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }

  // `info` is missing if the model has been unloaded.
  show(status, info) {
    const facts = [`version ${status.version}`];
    if (status.ready && info) {
      facts.push(info.format, `${formatNumber(info.parameter_count)} parameters`);
      facts.push(`${status.sessions} ${status.sessions === 1 ? "session" : "sessions"}`);
    }
    this.#part(".facts").textContent = facts.join(" · ");
    const problem = status.ready ? "Newer files failed to load" : "Not served";
    this.#part(".why-failed").textContent = status.problem && `${problem}: ${status.problem}`;
    this.#part(".actions").hidden = !(status.ready && info) && !this.#stopMicrophone;
    if (info !== this.#info) this.#describe(info);
  }

  #describe(info) {
    this.#info = info;
    if (!info || info.error) return this.#part("dl").replaceChildren();
    const list = (tensors) => tensors.filter((t) => !t.is_state).map(describeTensor).join("\n");
    this.#part("dl").replaceChildren(
      ...[element("dt", "Inputs"), element("dd", list(info.inputs), "tensors")],
      ...[element("dt", "Outputs"), element("dd", list(info.outputs), "tensors")],
      ...[element("dt", "Sessions"), element("dd", describeSessions(info))],
    );
    this.#part(".speak").hidden = !info.audio;
    this.#part(".hint").textContent = `or drop ${info.audio ? "a WAV" : "a CSV or an .npy"} here`;
  }

  async #run(during, after, work) {
    const results = (this.#results = new Results(this.#part(".results")));
    const report = (progress, problem) => {
      if (results !== this.#results) return;
      this.#part(".progress").textContent = progress;
      this.#part(".run-failed").textContent = problem;
    };
    report(during, "");
    try {
      report([after, await work(results)].filter(Boolean).join(": "), "");
    } catch (error) {
      report("", error.message);
    }
  }

  #runFile(file) {
    if (!file || !this.#info || this.#stopMicrophone) return;
    const work = (results) => runFile(this.#info, file, results);
    this.#run(`Running ${file.name}…`, `Ran ${file.name}`, work);
  }

  async #toggleMicrophone() {
    if (this.#stopMicrophone) return this.#stopMicrophone();
    const button = this.#part(".speak");
    const stopping = new Promise((resolve) => (this.#stopMicrophone = resolve));
    button.textContent = "Stop the microphone";
    button.classList.add("listening");
    const work = (results) => runMicrophone(this.#info, results, stopping);
    await this.#run("Listening…", "Stopped listening", work);
    this.#stopMicrophone = null;
    button.textContent = "Start the microphone";
    button.classList.remove("listening");
  }
}
