// A photo or a video's frame as the pixels that a model takes, cropped and resized as in training.
// A canvas could resize it too, but each browser has its own filter, and small models notice.

export async function fitted(photo, { height, width, channels, crop, fit = "crop", colour_profiles }) {
  // This turns the photo upright.
  const image = await createImageBitmap(photo, { colorSpaceConversion: colour_profiles ? "default" : "none" });
  const [whole, size] = [[image.width, image.height], [width, height]];
  const kept = fit === "crop" ? scaled(size, crop * mostThatFits(size, whole)) : scaled(whole, crop);
  const inner = fit === "pad" ? scaled(kept, mostThatFits(kept, size)) : size;

  let pixels = centre(image, kept, channels);
  image.close();
  pixels = resized(pixels, kept[0], inner[0], channels);
  pixels = resized(pixels, kept[1], inner[1], inner[0] * channels);

  const result = new Uint8Array(height * width * channels);
  const [left, top] = margins(inner, size);
  const row = inner[0] * channels;
  for (let y = 0; y < inner[1]; y++) {
    result.set(pixels.subarray(y * row, (y + 1) * row), ((top + y) * width + left) * channels);
  }
  return result;
}

const mostThatFits = (inner, outer) => Math.min(outer[0] / inner[0], outer[1] / inner[1]);
const margins = (inner, outer) => outer.map((side, axis) => (side - inner[axis]) >> 1);
const scaled = (size, scale) => size.map((side) => Math.max(1, roundHalfToEven(scale * side)));
const roundHalfToEven = (x) => (x % 1 === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

// The middle of the image, on white where it is transparent, in grey or in colour.
function centre(image, size, channels) {
  const context = new OffscreenCanvas(...size).getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, ...size);
  context.drawImage(image, ...margins(size, [image.width, image.height]).map((side) => -side));
  const { data } = context.getImageData(0, 0, ...size);
  const pixels = new Uint8ClampedArray(size[0] * size[1] * channels);
  for (let from = 0, to = 0; from < data.length; from += 4) {
    if (channels === 1) pixels[to++] = 0.299 * data[from] + 0.587 * data[from + 1] + 0.114 * data[from + 2];
    else for (let colour = 0; colour < 3; colour++) pixels[to++] = data[from + colour];
  }
  return pixels;
}

// Bicubic resampling of one axis from `before` places to `after`, whose values lie `stride` apart.
// To shrink, the filter is widened so that it averages.
function resized(values, before, after, stride) {
  const lines = values.length / (before * stride);
  const result = new Uint8ClampedArray(lines * after * stride);
  const widening = Math.max(1, before / after);
  for (let place = 0; place < after; place++) {
    const middle = ((place + 0.5) * before) / after;
    const first = Math.max(0, Math.round(middle - 2 * widening));
    const length = Math.min(before, Math.round(middle + 2 * widening)) - first;
    const weights = Array.from({ length }, (_, i) => cubic(Math.abs(first + i + 0.5 - middle) / widening));
    const total = weights.reduce((a, b) => a + b);
    for (let line = 0; line < lines; line++) {
      for (let offset = 0; offset < stride; offset++) {
        const start = (line * before + first) * stride + offset;
        let sum = 0;
        for (let i = 0; i < length; i++) sum += weights[i] * values[start + i * stride];
        result[(line * after + place) * stride + offset] = Math.round(sum / total);
      }
    }
  }
  return result;
}

// The Catmull-Rom spline, at a distance x.
function cubic(x) {
  if (x < 1) return 1.5 * x ** 3 - 2.5 * x ** 2 + 1;
  return x < 2 ? -0.5 * x ** 3 + 2.5 * x ** 2 - 4 * x + 2 : 0;
}
