// The 2D map. Points are written straight to pixels, and markers have a canvas of their own.

const MAP_MARGIN = 14;
const MIN_DRAG_PIXELS = 4;

/** Clears `canvas` at its displayed size, and returns a context whose unit is a CSS pixel. */
function resetCanvas(canvas) {
  canvas.width = Math.max(1, Math.round(canvas.clientWidth * devicePixelRatio));
  canvas.height = Math.max(1, Math.round(canvas.clientHeight * devicePixelRatio));
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** Returns a function that schedules `draw` for the next frame, at most once. */
function throttleToFrames(draw) {
  let request = 0;
  return () => {
    request ||= requestAnimationFrame(() => {
      request = 0;
      draw();
    });
  };
}

class MapView {
  #points = getElement("map-points");
  #markers = getElement("map-markers");
  #view = { zoom: 1, x: 0, y: 0 };
  #colors = new Int32Array(rowCount);
  #drawOrder = new Int32Array(rowCount);
  #selectedRow = null;
  #neighborRows = [];
  #requestDraw = throttleToFrames(() => {
    this.#drawPoints();
    this.#drawMarkers();
  });

  /** `onSelect` gets a row. `onHover` gets an event, and a row or null. */
  constructor(onSelect, onHover) {
    const canvas = this.#markers;
    let drag = null;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      drag = { x: event.offsetX, y: event.offsetY, view: this.#view, hasMoved: false };
    };
    canvas.onpointermove = (event) => {
      onHover(event, drag ? null : this.#findRowNear(event, 12));
      if (!drag) return;
      const [dx, dy] = [event.offsetX - drag.x, event.offsetY - drag.y];
      drag.hasMoved ||= Math.hypot(dx, dy) > MIN_DRAG_PIXELS;
      const { zoom, x, y } = drag.view;
      if (drag.hasMoved) this.#setView(zoom, x + dx / canvas.clientWidth, y + dy / canvas.clientHeight);
    };
    canvas.onpointerup = (event) => {
      if (drag && !drag.hasMoved) onSelect(this.#findRowNear(event, Infinity));
      drag = null;
    };
    canvas.onpointerleave = (event) => onHover(event, null);
    canvas.onwheel = (event) => {
      event.preventDefault();
      const { zoom, x, y } = this.#view;
      const factor = clamp(zoom * Math.exp(-event.deltaY / 400), 1, 200) / zoom;
      const [pivotX, pivotY] = [event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight];
      this.#setView(zoom * factor, pivotX + (x - pivotX) * factor, pivotY + (y - pivotY) * factor);
    };
    getElement("reset-map").onclick = () => this.#setView(1, 0, 0);
    new ResizeObserver(this.#requestDraw).observe(canvas);
  }

  setColoring(coloring) {
    let [back, front] = [0, rowCount];
    coloring.rowNames.forEach((name, row) => {
      this.#colors[row] = coloring.getDisplayColor(name);
      this.#drawOrder[!name || coloring.isDimmed(name) ? back++ : --front] = row;
    });
    this.#requestDraw();
  }

  setSelection(row, neighborRows) {
    [this.#selectedRow, this.#neighborRows] = [row, neighborRows];
    this.#drawMarkers();
  }

  /** `x` and `y` are the offsets of the zoomed map, as fractions of the canvas. */
  #setView(zoom, x, y) {
    this.#view = { zoom, x: clamp(x, 1 - zoom, 0), y: clamp(y, 1 - zoom, 0) };
    getElement("reset-map").hidden = zoom === 1;
    this.#requestDraw();
  }

  /** Returns the functions from a row to its x and to its y, in CSS pixels. */
  #createProjection() {
    const { zoom, x, y } = this.#view;
    const { point } = rows;
    const projectAxis = (axis, size, shift) => {
      const [scale, offset] = [zoom * (size - 2 * MAP_MARGIN), zoom * MAP_MARGIN + shift * size];
      return (row) => point[2 * row + axis] * scale + offset;
    };
    return [projectAxis(0, this.#points.clientWidth, x), projectAxis(1, this.#points.clientHeight, y)];
  }

  #findRowNear({ offsetX, offsetY }, maxDistance) {
    const [getX, getY] = this.#createProjection();
    let [nearest, minimum] = [null, maxDistance ** 2];
    for (let row = 0; row < rowCount; row++) {
      const distance = (getX(row) - offsetX) ** 2 + (getY(row) - offsetY) ** 2;
      if (distance < minimum) [nearest, minimum] = [row, distance];
    }
    return nearest;
  }

  #drawPoints() {
    const context = resetCanvas(this.#points);
    const { width, height } = this.#points;
    const image = context.createImageData(width, height);
    const pixels = image.data.fill(255);
    const ratio = devicePixelRatio;
    const radius = ratio * clamp((170 * this.#view.zoom ** 0.7) / Math.sqrt(rowCount), 1, 5);
    const extent = Math.ceil(radius);
    const [offsets, opacities] = [[], []];
    for (let y = -extent; y <= extent; y++) {
      for (let x = -extent; x <= extent; x++) {
        const coverage = Math.min(1, radius + 0.4 - Math.hypot(x, y));
        if (coverage <= 0) continue;
        offsets.push(4 * (y * width + x));
        opacities.push(0.85 * coverage);
      }
    }
    const [getX, getY] = this.#createProjection();
    for (const row of this.#drawOrder) {
      const x = Math.round(getX(row) * ratio);
      const y = Math.round(getY(row) * ratio);
      if (x < extent || y < extent || x >= width - extent || y >= height - extent) continue;
      const color = this.#colors[row];
      for (let i = 0; i < offsets.length; i++) {
        const index = 4 * (y * width + x) + offsets[i];
        pixels[index] += ((color >> 16) - pixels[index]) * opacities[i];
        pixels[index + 1] += (((color >> 8) & 255) - pixels[index + 1]) * opacities[i];
        pixels[index + 2] += ((color & 255) - pixels[index + 2]) * opacities[i];
      }
    }
    context.putImageData(image, 0, 0);
  }

  #drawMarkers() {
    const context = resetCanvas(this.#markers);
    const [getX, getY] = this.#createProjection();
    const drawRing = (row, radius, lineWidth) => {
      context.beginPath();
      context.arc(getX(row), getY(row), radius, 0, 2 * Math.PI);
      Object.assign(context, { strokeStyle: "#fff", lineWidth: lineWidth + 3 }).stroke();
      Object.assign(context, { strokeStyle: "#1c2430", lineWidth }).stroke();
    };
    for (const row of this.#neighborRows) drawRing(row, 5, 1.5);
    if (this.#selectedRow !== null) drawRing(this.#selectedRow, 10, 3);
  }
}
