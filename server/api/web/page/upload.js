// Runs a model on a file.

import { call, modelPath } from "./api.js";

// The first `labels` cells of each line give its time.
function parseRows(csv, labels) {
  const lines = csv.split("\n").filter(Boolean);
  const cellsOf = (line) => line.replace(/"[^"]*"/g, "").split(",");
  return lines.map((line) => cellsOf(line).slice(labels).map(Number));
}

// Returns any notice from the server on how it read the file.
export async function runFile(model, file, results) {
  const post = (query) => call(modelPath(model.name, "infer", query), { method: "POST", body: file });
  const outputs = model.outputs.filter((output) => !output.is_state);
  let notice = "";
  for (const output of outputs.length ? outputs : model.outputs) {
    if (model.audio?.gives_audio && output.name === "audio") {
      const wav = await (await post({ format: "wav" })).blob();
      const decoder = new OfflineAudioContext(1, 1, model.audio.sample_rate);
      const sound = await decoder.decodeAudioData(await wav.arrayBuffer());
      results.showSamples(sound.getChannelData(0), sound.duration);
      results.offerFile(wav, "audio.wav");
      continue;
    }
    const response = await post({ format: "csv", output: output.name });
    const csv = await response.blob();
    const labels = Number(response.headers.get("Gruve-Time-Columns"));
    results.showRows(output.name, parseRows(await csv.text(), labels));
    results.offerFile(csv, `${output.name}.csv`);
    notice = JSON.parse(response.headers.get("Gruve-Notice")) ?? notice;
  }
  return notice;
}
