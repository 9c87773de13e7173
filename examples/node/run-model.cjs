const ort = require("onnxruntime-node");

async function main() {
  const session = await ort.InferenceSession.create("demo/shapes.onnx");
  const images = new ort.Tensor(new Float32Array(3 * 256 * 256), [1, 3, 256, 256]);
  const { output0: boxes } = await session.run({ images });
  console.log(`${boxes.size} numbers, the first ${boxes.data[0]}`);
}

main();
