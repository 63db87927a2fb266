// The two decoders. Maps are flat arrays in (row, column, channel) order.

const KERNEL = 3;
const LEAK = 0.2;
const COLOURS = 3;
const ARRAY_TYPES = { Int8Array, Int16Array, Float32Array };

async function unpack({ type, deflated }) {
  const bytes = Uint8Array.from(atob(deflated), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Float32Array(new ARRAY_TYPES[type](await new Response(stream).arrayBuffer()));
}

async function unpackLayer(packed) {
  const [kernel, scale, bias] = await Promise.all([packed.kernel, packed.scale, packed.bias].map(unpack));
  for (let n = 0; n < kernel.length; n++) kernel[n] *= scale[n % scale.length];
  return { kernel, bias };
}

// (n, inputs) times (inputs, outputs).
function multiply(rows, kernel, outputs) {
  const inputs = kernel.length / outputs;
  const count = rows.length / inputs;
  const product = new Float32Array(count * outputs);
  for (let n = 0; n < count; n++) {
    const row = rows.subarray(n * inputs), to = n * outputs;
    let i = 0;
    // Four inputs a pass, because writing the sums back costs more than the arithmetic.
    for (; i + 4 <= inputs; i += 4) {
      const w = row[i], x = row[i + 1], y = row[i + 2], z = row[i + 3];
      for (let o = 0, k = i * outputs; o < outputs; o++, k++) {
        product[to + o] += w * kernel[k] + x * kernel[k + outputs]
          + y * kernel[k + 2 * outputs] + z * kernel[k + 3 * outputs];
      }
    }
    for (; i < inputs; i++) {
      for (let o = 0; o < outputs; o++) product[to + o] += row[i] * kernel[i * outputs + o];
    }
  }
  return product;
}

function dense(values, { kernel, bias }) {
  return multiply(values, kernel, bias.length).map((x, o) => x + bias[o]);
}

// The two places that bilinear upsampling with half-pixel centres reads, and the second's weight.
function neighbours(place, zoom, side) {
  const exact = Math.max(0, (place + 0.5) / zoom - 0.5), first = Math.floor(exact);
  return [first, Math.min(first + 1, side - 1), exact - first];
}

// Upsampling and then an unpadded convolution. Both are linear, so each tap of the kernel can
// mix the channels before the upsampling, on a quarter as many pixels.
function upsampleAndConvolve(map, zoom, { kernel, bias }) {
  const outputs = bias.length, tapSize = kernel.length / KERNEL ** 2;
  const side = Math.sqrt(map.length / (tapSize / outputs)), newSide = zoom * side - KERNEL + 1;
  const result = new Float32Array(newSide * newSide * outputs);
  for (let start = 0; start < result.length; start += outputs) result.set(bias, start);
  for (let tap = 0; tap < KERNEL ** 2; tap++) {
    const mixed = multiply(map, kernel.subarray(tap * tapSize, (tap + 1) * tapSize), outputs);
    for (let row = 0; row < newSide; row++) {
      const [top, bottom, down] = neighbours(row + Math.floor(tap / KERNEL), zoom, side);
      for (let column = 0; column < newSide; column++) {
        const [left, right, across] = neighbours(column + (tap % KERNEL), zoom, side);
        const a = (top * side + left) * outputs, b = (top * side + right) * outputs;
        const c = (bottom * side + left) * outputs, d = (bottom * side + right) * outputs;
        const to = (row * newSide + column) * outputs;
        for (let o = 0; o < outputs; o++) {
          const upper = mixed[a + o] + across * (mixed[b + o] - mixed[a + o]);
          const lower = mixed[c + o] + across * (mixed[d + o] - mixed[c + o]);
          result[to + o] += upper + down * (lower - upper);
        }
      }
    }
  }
  return result;
}

const LOGITS = {
  dense(capsules, layers) {
    let values = capsules;
    for (const layer of layers.slice(0, -1)) values = dense(values, layer).map((x) => Math.max(0, x));
    return dense(values, layers.at(-1));
  },
  convolutional(capsules, layers) {
    let map = dense(capsules, layers[0]);
    for (const layer of layers.slice(1, -1)) {
      map = upsampleAndConvolve(map, 2, layer).map((x) => Math.max(LEAK * x, x));
    }
    return upsampleAndConvolve(map, 1, layers.at(-1));
  },
};

// Resolves to a function that paints one class's standardised values: three channels as
// colours, and two side by side.
async function loadPainter(data, canvas) {
  const { side, channels } = data;
  const layers = await Promise.all(data.layers.map(unpackLayer));
  const [means, deviations, components] = await Promise.all(
    [data.means, data.deviations, data.components].map(unpack),
  );
  return (label, values, principal) => {
    const size = values.length, start = label * size;
    const change = principal
      ? multiply(values, components.subarray(start * size, (start + size) * size), size)
      : values.map((value, n) => value * deviations[start + n]);
    const capsules = new Float32Array(means.length);
    capsules.set(change.map((x, n) => means[start + n] + x), start);

    const image = new ImageData(canvas.width, side);
    image.data.fill(255);
    LOGITS[data.kind](capsules, layers).forEach((logit, n) => {
      const pixel = Math.floor(n / channels), row = Math.floor(pixel / side);
      const place = (row * channels + (n % channels)) * side + (pixel % side);
      const level = 255 / (1 + Math.exp(-logit));
      if (channels === COLOURS) image.data[4 * pixel + (n % COLOURS)] = level;
      else image.data.set([level, level, level], 4 * place);
    });
    canvas.getContext("2d").putImageData(image, 0, 0);
  };
}
