// A program for onnxruntime-node.
//
// usage: node client.cjs (detect | in-worker) MODEL PICTURE PROVIDER | types MODEL
const fs = require("node:fs");
const { Worker } = require("node:worker_threads");
const ort = require("onnxruntime-node");

/** Runs a picture four times at once, and leaves the session open. */
async function detect(model, picture, provider) {
  const session = await ort.InferenceSession.create(model, { executionProviders: [provider] });
  const rgb = fs.readFileSync(picture);
  const planes = new Float32Array(rgb.length);
  rgb.forEach((value, i) => (planes[(i % 3) * (rgb.length / 3) + Math.floor(i / 3)] = value / 255));
  const [{ name, shape }] = session.inputMetadata;
  const runs = [1, 2, 3, 4].map(() => session.run({ [name]: new ort.Tensor(planes, shape) }));
  for (const outputs of await Promise.all(runs)) {
    console.log(outputs[session.outputNames[0]].data.join(" "));
  }
}

/** Loads a model from memory, and feeds it other types and a wrong shape. */
async function types(model) {
  const options = { intraOpNumThreads: 1, graphOptimizationLevel: "all", enableCpuMemArena: false };
  const session = await ort.InferenceSession.create(fs.readFileSync(model), options);
  console.log(JSON.stringify([session.inputMetadata, session.outputMetadata]));
  const words = new ort.Tensor("string", ["café", "tea"], [2]);
  const counts = new ort.Tensor("int64", [3n, 1n << 40n], [1, 2]);
  const outputs = await session.run({ words, counts });
  for (const [name, { type, dims, data }] of Object.entries(outputs)) {
    console.log(name, type, dims, data.join(" "));
  }
  await session.run({ words, counts: counts.reshape([2, 1]) }).catch(() => console.log("refused"));
  console.log(Object.keys(await session.run({ words, counts }, ["doubled"])));
  await session.release();
}

/** Detects in a worker thread, which ends before the process does. */
function inWorker(...rest) {
  new Worker(__filename, { argv: ["detect", ...rest] });
}

const [mode, ...rest] = process.argv.slice(2);
({ detect, types, "in-worker": inWorker })[mode](...rest);
