import { fitted } from "./fit.js";

const CLASSES_SHOWN = 5;
const [chooser, status, figure, canvas, table] =
  ["input", "[role=status]", "figure", "canvas", "table"].map((name) => document.querySelector(name));

try {
  const model = await load("model.onnx");
  chooser.onchange = () => chooser.files.length && show(model, chooser.files[0]);
  chooser.disabled = false;
  status.textContent = `Choose a photo. The model knows ${model.class_names.length} classes.`;
} catch (error) {
  status.textContent =
    `Cannot start (${error.message}). Run npm install in this folder and export model.onnx into it.`;
}

async function load(address) {
  const ort = await import("./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs");
  const response = await fetch(address);
  if (!response.ok) throw new Error(`there is no ${address}`);
  const file = new Uint8Array(await response.arrayBuffer());
  const about = metadata(file);
  const session = await ort.InferenceSession.create(file);
  const { height, width, channels } = about.preprocessing;

  async function predict(pixels) {
    const images = new ort.Tensor("uint8", pixels, [1, height, width, channels]);
    return (await session.run({ images })).probabilities.data;
  }
  return { ...about, predict };
}

async function show(model, photo) {
  chooser.disabled = figure.hidden = true;
  table.replaceChildren();
  try {
    const pixels = await fitted(photo, model.preprocessing);
    const probabilities = await model.predict(pixels);
    const ranked = [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]);
    for (const index of ranked.slice(0, CLASSES_SHOWN)) {
      const value = probabilities[index];
      const row = table.insertRow();
      row.append(element("th", { textContent: model.class_names[index] }));
      const percent = element("span", { textContent: `${(100 * value).toFixed(1)}%` });
      row.insertCell().append(element("meter", { value }), percent);
    }
    draw(pixels, model.preprocessing);
    status.textContent = `${photo.name}: ${model.class_names[ranked[0]]}`;
  } catch (error) {
    status.textContent = `Cannot read ${photo.name}: ${error.message}`;
  }
  chooser.disabled = false;
}

function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

function draw(pixels, { height, width, channels }) {
  const image = new ImageData(width, height);
  image.data.forEach((_, i) => {
    image.data[i] = i % 4 === 3 ? 255 : pixels[(i >> 2) * channels + (i % 4) % channels];
  });
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(image, 0, 0);
  figure.hidden = false;
}

// onnxruntime-web does not give a model's metadata, which is field 14 of its protocol buffer.
function metadata(file) {
  const about = {};
  for (const [number, entry] of fields(file)) {
    if (number !== 14) continue;
    const [key, value] = [...fields(entry)].map(([, text]) => new TextDecoder().decode(text));
    about[key] = JSON.parse(value);
  }
  return about;
}

// The number and the bytes of each field that is not an integer.
function* fields(message) {
  let at = 0;
  function integer() {
    let value = 0;
    for (let weight = 1; ; weight *= 128) {
      const byte = message[at++];
      value += (byte & 127) * weight;
      if (!(byte & 128)) return value;
    }
  }
  while (at < message.length) {
    const [tag, size] = [integer(), integer()];
    if (tag % 8 === 2) yield [tag >> 3, message.subarray(at, (at += size))];
  }
}
