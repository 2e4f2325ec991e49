// The page's data, and the search among its rows. All times are whole milliseconds.

const getElement = (id) => document.getElementById(id);
const { pageKey, clusteringKey, recordings, clusterNames, labels, rows } = readData();
const rowCount = rows.start.length;
const featureCount = rows.vector.length / rowCount;
const inverseNorms = computeInverseNorms();
// The rows of recording `i` have the indices from `firstRows[i]` to before `firstRows[i + 1]`.
const firstRows = Array.from({ length: recordings.length + 1 }, (_, recording) =>
  findFirstIndex(0, rowCount, (row) => rows.recording[row] >= recording),
);

function readData() {
  const data = JSON.parse(getElement("data").textContent);
  getElement("data").remove();
  const types = { recording: Int32Array, cluster: Int32Array, point: Float32Array, vector: Int8Array };
  for (const [name, text] of Object.entries(data.rows)) {
    data.rows[name] = new (types[name] ?? Float64Array)(decodeBase64(text).buffer);
  }
  return data;
}

function decodeBase64(text) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(text);
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

function computeInverseNorms() {
  const { vector } = rows;
  return Float32Array.from(rows.start, (_, row) => {
    let sum = 0;
    for (let i = row * featureCount, stop = i + featureCount; i < stop; i++) sum += vector[i] * vector[i];
    return sum && 1 / Math.sqrt(sum);
  });
}

/** Returns the first index at which the monotonic `predicate` holds, or else `stop`. */
function findFirstIndex(first, stop, predicate) {
  while (first < stop) {
    const middle = (first + stop) >> 1;
    if (predicate(middle)) stop = middle;
    else first = middle + 1;
  }
  return first;
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

function getSpan(row) {
  return { recording: rows.recording[row], start: rows.start[row], end: rows.end[row] };
}

/** Returns the row whose exclusive part is nearest to `time`. */
function findRowAt(recording, time) {
  const first = firstRows[recording];
  const row = findFirstIndex(first, firstRows[recording + 1] - 1, (i) => rows.partEnd[i] > time);
  return row > first && time - rows.partEnd[row - 1] < rows.partStart[row] - time ? row - 1 : row;
}

/** Returns the rows within `span`, or else the one nearest to its middle. */
function findRowsIn({ recording, start, end }) {
  const within = [];
  for (let row = firstRows[recording]; row < firstRows[recording + 1]; row++) {
    if (rows.start[row] >= start && rows.end[row] <= end) within.push(row);
  }
  return within.length ? within : [findRowAt(recording, (start + end) / 2)];
}

/** Returns each row's cosine similarity to the mean of `queryRows`. */
function computeSimilarities(queryRows) {
  const { vector } = rows;
  const query = new Float64Array(featureCount);
  for (const row of queryRows) {
    for (let i = 0; i < featureCount; i++) query[i] += vector[row * featureCount + i] * inverseNorms[row];
  }
  const norm = Math.hypot(...query) || 1;
  const similarities = new Float32Array(rowCount);
  for (let row = 0, offset = 0; row < rowCount; row++) {
    let sum = 0;
    for (let i = 0; i < featureCount; i++) sum += query[i] * vector[offset++];
    similarities[row] = (sum * inverseNorms[row]) / norm;
  }
  return similarities;
}

/** Returns the most similar rows that overlap neither `span` nor each other, as `search` does. */
function findNeighbors(span, queryRows, count) {
  const similarities = computeSimilarities(queryRows);
  const neighbors = [];
  for (let excluded = span; neighbors.length < count; ) {
    for (let row = firstRows[excluded.recording]; row < firstRows[excluded.recording + 1]; row++) {
      if (rows.start[row] < excluded.end && rows.end[row] > excluded.start) similarities[row] = -Infinity;
    }
    let best = 0;
    for (let row = 1; row < rowCount; row++) if (similarities[row] > similarities[best]) best = row;
    if (similarities[best] === -Infinity) break;
    neighbors.push({ row: best, similarity: similarities[best] });
    similarities[best] = -Infinity;
    excluded = getSpan(best);
  }
  return neighbors;
}

/** Returns the one of `members` that is most similar to their mean. */
function findTypicalRow(members) {
  const similarities = computeSimilarities(members);
  return members.reduce((best, row) => (similarities[row] > similarities[best] ? row : best));
}

function formatTime(milliseconds, decimalCount = 1) {
  const unit = 10 ** (3 - decimalCount);
  const total = (Math.round(milliseconds / unit) * unit) / 1000;
  const [hours, minutes] = [Math.floor(total / 3600), Math.floor(total / 60) % 60];
  const seconds = (total % 60).toFixed(decimalCount).padStart(decimalCount ? decimalCount + 3 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${seconds}` : `${minutes}:${seconds}`;
}

function formatCount(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;
}

/** Names from files and users reach the document only as text, through this or `textContent`. */
function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
