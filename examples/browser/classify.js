import { fitted } from "./fit.js";

const CLASSES_SHOWN = 5;
const [chooser, button, video, status, figure, canvas, table] =
  ["input", "button", "video", "[role=status]", "figure", "canvas", "table"]
    .map((name) => document.querySelector(name));

try {
  const model = await load("model.onnx");
  chooser.onchange = () => chooser.files.length && showPhoto(model, chooser.files[0]);
  button.onclick = () => (video.srcObject ? stopCamera() : watch(model));
  chooser.disabled = button.disabled = false;
  status.textContent =
    `Choose a photo or start the camera. The model knows ${model.class_names.length} classes.`;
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
    const { probabilities, embeddings } = await session.run({ images });
    const known = !about.known || isKnown(embeddings.data, about.known);
    return { probabilities: probabilities.data, known };
  }
  return { ...about, predict };
}

// Whether an embedding is near enough to one of the classes to be of it.
function isKnown(embedding, rule) {
  const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);
  const length = (rule.unit_length && Math.sqrt(dot(embedding, embedding))) || 1;
  const along = rule.directions.map((row) => rule.direction_scale ** 2 * dot(row, embedding));
  const place = embedding.map(
    (value, i) => (value - dot(along, rule.directions.map((row) => row[i]))) / length);
  return rule.centres.some((centre) => {
    const gaps = place.map((value, i) => value - rule.scale * centre[i]);
    return dot(gaps, gaps) < rule.radius ** 2;
  });
}

async function showPhoto(model, photo) {
  chooser.disabled = button.disabled = figure.hidden = true;
  table.replaceChildren();
  try {
    status.textContent = `${photo.name}: ${await show(model, photo)}`;
  } catch (error) {
    status.textContent = `Cannot read ${photo.name}: ${error.message}`;
  }
  chooser.disabled = button.disabled = false;
}

// Classifies one frame after another, until the camera is stopped or unplugged.
async function watch(model) {
  chooser.disabled = button.disabled = true;
  try {
    if (!isSecureContext) throw new Error("the page must come from https or from this computer");
    const camera = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    video.srcObject = camera;
    await video.play();
    video.hidden = button.disabled = false;
    button.textContent = "Stop the camera";
    while (camera.active) {
      const answer = `Camera: ${await show(model, video)}`;
      // A screen reader speaks each time that the status is set.
      if (status.textContent !== answer) status.textContent = answer;
      await new Promise(requestAnimationFrame);
    }
  } catch (error) {
    status.textContent = `Cannot use the camera: ${error.message}`;
  }
  stopCamera();
  video.srcObject = null;
  video.hidden = true;
  button.textContent = "Start the camera";
  chooser.disabled = button.disabled = false;
}

function stopCamera() {
  video.srcObject?.getTracks().forEach((track) => track.stop());
}

// Shows what the model sees and its likeliest classes, and returns its answer.
async function show(model, picture) {
  const pixels = await fitted(picture, model.preprocessing);
  const { probabilities, known } = await model.predict(pixels);
  const ranked = [...probabilities.keys()].sort((a, b) => probabilities[b] - probabilities[a]);
  table.replaceChildren();
  for (const index of ranked.slice(0, CLASSES_SHOWN)) {
    const value = probabilities[index];
    const row = table.insertRow();
    row.append(element("th", { textContent: model.class_names[index] }));
    const percent = element("span", { textContent: `${(100 * value).toFixed(1)}%` });
    row.insertCell().append(element("meter", { value }), percent);
  }
  draw(pixels, model.preprocessing);
  const name = model.class_names[ranked[0]];
  return known ? name : `unknown (nearest to ${name})`;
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
