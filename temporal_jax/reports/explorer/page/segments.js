// Operations on the segments `{start, end, label}` of one recording, and their CSV table.

const compareSegments = (a, b) => a.start - b.start || a.end - b.end;

/** Returns the parts of the sorted `segments` that lie outside all of the sorted `masks`. */
function subtractSegments(segments, masks) {
  const parts = [];
  let first = 0;
  for (const { start, end, label } of segments) {
    while (first < masks.length && masks[first].end <= start) first++;
    let position = start;
    for (let index = first; index < masks.length && masks[index].start < end; index++) {
      if (masks[index].start > position) parts.push({ start: position, end: masks[index].start, label });
      position = Math.max(position, masks[index].end);
    }
    if (position < end) parts.push({ start: position, end, label });
  }
  return parts;
}

/** Returns `upper`, and the parts of `lower` that it does not cover. */
function overlaySegments(lower, upper) {
  return upper.length ? subtractSegments(lower, upper).concat(upper).sort(compareSegments) : lower;
}

/** Returns a recording's segments, given each cluster's label. Adjacent equal labels merge. */
function listClusterSegments(recording, clusterLabels) {
  const segments = [];
  for (let row = firstRows[recording]; row < firstRows[recording + 1]; row++) {
    const label = clusterLabels[rows.cluster[row]];
    if (!label || rows.partStart[row] >= rows.partEnd[row]) continue;
    const last = segments.at(-1);
    if (last?.label === label && last.end === rows.partStart[row]) last.end = rows.partEnd[row];
    else segments.push({ start: rows.partStart[row], end: rows.partEnd[row], label });
  }
  return segments;
}

/** Paths are absolute, because the page does not know where the browser saves the table. */
function formatTable(segmentsByRecording) {
  const lines = segmentsByRecording.flatMap((segments, recording) =>
    segments.map(({ start, end, label }) => {
      const times = [start, end].map((time) => (time / 1000).toFixed(3));
      return [formatCell(recordings[recording].path), ...times, formatCell(label)].join(",");
    }),
  );
  return `path,start,end,label\n${lines.join("\n")}\n`;
}

/** An apostrophe keeps a spreadsheet from evaluating the text. The table's reader removes it. */
function formatCell(text) {
  const escaped = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(escaped) ? `"${escaped.replaceAll('"', '""')}"` : escaped;
}
