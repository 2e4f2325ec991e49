// Assigns a color to each class, and a class to each row.

const PALETTE = [
  0x4269d0, 0xf28e2b, 0x3ca951, 0xe0403f, 0x9a5fd6, 0x20b2c4, 0xf06fb0, 0x8c5a3c, 0xb5b921, 0x1f3a7a,
  0xf5c518, 0x11705a, 0x9c1f55, 0x86b6f2, 0x7fd6a0, 0xff9d8a, 0x5b2d91, 0x66761c, 0xcfa6ea, 0xc9a063,
];
const UNLABELED_COLOR = 0xc3cad4;
const DIMMED_COLOR = 0xe6e9ee;

const toCssColor = (color) => `#${color.toString(16).padStart(6, "0")}`;

/** Each pass through the palette is darker than the one before. */
function getPaletteColor(index) {
  const color = PALETTE[index % PALETTE.length];
  const scale = [1, 0.72, 0.5][Math.floor(index / PALETTE.length) % 3];
  return [16, 8, 0].reduce((sum, shift) => sum + (Math.round(((color >> shift) & 255) * scale) << shift), 0);
}

/** The classes of a set of segments: either the clusters or the labels. */
class Coloring {
  /** The one name that is not dimmed, or null. */
  highlighted = null;

  /** `colorIndices` maps names to palette indices. It gains the names that it lacks. */
  constructor(segments, colorIndices, rowNames = findRowNames(segments)) {
    this.segments = segments;
    this.rowNames = rowNames;
    this.durations = new Map();
    for (const { start, end, label } of segments.flat()) {
      this.durations.set(label, (this.durations.get(label) ?? 0) + end - start);
    }
    this.names = [...this.durations.keys()].sort(new Intl.Collator("en", { numeric: true }).compare);
    const usedIndices = new Set(colorIndices.values());
    let nextIndex = 0;
    for (const name of this.names.filter((name) => !colorIndices.has(name))) {
      while (usedIndices.has(nextIndex)) nextIndex++;
      colorIndices.set(name, nextIndex++);
    }
    this.colors = new Map([...colorIndices].map(([name, index]) => [name, getPaletteColor(index)]));
  }

  getColor(name) {
    return this.colors.get(name) ?? UNLABELED_COLOR;
  }

  isDimmed(name) {
    return this.highlighted !== null && name !== this.highlighted;
  }

  getDisplayColor(name) {
    return this.isDimmed(name) ? DIMMED_COLOR : this.getColor(name);
  }

  listRows(name) {
    return [...this.rowNames.keys()].filter((row) => this.rowNames[row] === name);
  }
}

/** Returns the label at the middle of each row's exclusive part, or an empty string. */
function findRowNames(segmentsByRecording) {
  const names = new Array(rowCount).fill("");
  const getMiddle = (row) => (rows.partStart[row] + rows.partEnd[row]) / 2;
  segmentsByRecording.forEach((segments, recording) => {
    const stop = firstRows[recording + 1];
    for (const { start, end, label } of segments) {
      let row = findFirstIndex(firstRows[recording], stop, (i) => getMiddle(i) >= start);
      while (row < stop && getMiddle(row) < end) names[row++] = label;
    }
  });
  return names;
}
