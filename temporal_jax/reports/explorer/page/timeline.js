// The timelines: one for each recording, and a magnified one around the selection.

const TIMELINE_ROW_HEIGHT = 38;
const TIMELINE_OVERSCAN_ROWS = 15;
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 21600, 86400];

/** Draws the `range` of a recording on a canvas, and turns clicks and drags into selections. */
class Timeline {
  #draggedSpan = null;

  /** `view` has the current `coloring`, `labeling` and `selection`, and the event handlers. */
  constructor(canvas, view, range, hasDetails = false) {
    Object.assign(this, { canvas, view, range, hasDetails });
    let anchor = null;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      anchor = event.offsetX;
    };
    canvas.onpointermove = (event) => {
      const { recording } = this.range;
      view.onHover(event, anchor === null ? findRowAt(recording, this.#toTime(event.offsetX)) : null);
      if (anchor === null || (!this.#draggedSpan && Math.abs(event.offsetX - anchor) <= MIN_DRAG_PIXELS)) return;
      const [start, end] = [anchor, event.offsetX].map((x) => this.#toTime(x)).sort((a, b) => a - b);
      this.#draggedSpan = { recording, start, end };
      this.drawLanes();
    };
    canvas.onpointerup = canvas.onpointercancel = (event) => {
      const [span, isSelection] = [this.#draggedSpan, anchor !== null && event.type === "pointerup"];
      anchor = this.#draggedSpan = null;
      if (!isSelection) this.drawLanes();
      else if (span && span.start < span.end) view.onSelectSpan(span);
      else view.onSelectTime(this.range.recording, this.#toTime(event.offsetX));
    };
    canvas.onpointerleave = (event) => view.onHover(event, null);
  }

  toPixels(time) {
    return ((time - this.range.start) / (this.range.end - this.range.start)) * this.canvas.clientWidth;
  }

  drawLanes() {
    const { coloring, labeling, selection } = this.view;
    const context = resetCanvas(this.canvas);
    const [height, labelHeight] = this.hasDetails ? [42, 14] : [32, 6];
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    if (coloring === labeling) {
      this.#drawSegments(context, labeling, 2, height - 4);
    } else {
      this.#drawSegments(context, coloring, 2, height - labelHeight - 6);
      this.#drawSegments(context, labeling, height - labelHeight - 2, labelHeight);
    }
    if (this.hasDetails) this.#drawTicks(context, height);
    const span = this.#draggedSpan ?? selection;
    if (span?.recording !== this.range.recording) return;
    const left = this.toPixels(span.start);
    const box = [left - 1, 1, this.toPixels(span.end) - left + 2, height - 2];
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 5 }).strokeRect(...box);
    Object.assign(context, { strokeStyle: "#1c2430", lineWidth: 2 }).strokeRect(...box);
  }

  #toTime(x) {
    const { start, end } = this.range;
    return Math.round(start + clamp(x / this.canvas.clientWidth, 0, 1) * (end - start));
  }

  #drawSegments(context, coloring, top, height) {
    const { recording, start, end } = this.range;
    const width = this.canvas.clientWidth;
    const scale = width / (end - start);
    context.fillStyle = "#eef1f5";
    context.fillRect(0, top, width, height);
    let previousRight = -1;
    for (const segment of coloring.segments[recording]) {
      if (segment.end <= start || segment.start >= end || coloring.isDimmed(segment.label)) continue;
      const left = Math.max(0, Math.round((segment.start - start) * scale));
      const right = clamp(Math.round((segment.end - start) * scale), left + 1, width + 1);
      // Thousands of segments may share one column of pixels.
      if (right === previousRight && right - left === 1) continue;
      previousRight = right;
      const color = coloring.getColor(segment.label);
      context.fillStyle = toCssColor(color);
      context.fillRect(left, top, right - left, height);
      const hasText = this.hasDetails && coloring === this.view.labeling && right - left > 12;
      if (hasText && context.measureText(segment.label).width < right - left - 4) {
        context.fillStyle = ((color >> 8) & 255) > 150 ? "#1c2430" : "#fff";
        context.fillText(segment.label, left + 2, top + height / 2 + 1);
      }
    }
  }

  #drawTicks(context, top) {
    const { start, end } = this.range;
    const minimum = ((end - start) * 65) / this.canvas.clientWidth;
    const step = 1000 * (TICK_SECONDS.find((seconds) => 1000 * seconds >= minimum) ?? minimum / 1000);
    context.fillStyle = "#5b6676";
    for (let time = Math.ceil(start / step) * step; time < end; time += step) {
      const [left, text] = [this.toPixels(time), formatTime(time, step < 1000 ? 1 : 0)];
      context.fillRect(left, top, 1, 13);
      const isInside = left + 3 + context.measureText(text).width <= this.canvas.clientWidth;
      if (isInside) context.fillText(text, left + 3, top + 9);
    }
  }
}

/** The scrolling list of timelines. Only the rows near the visible ones exist. */
class TimelineList {
  #scroller = getElement("timelines");
  #content = getElement("timeline-rows");
  #timelines = new Map();
  #view;

  constructor(view) {
    this.#view = view;
    this.#content.style.height = `${recordings.length * TIMELINE_ROW_HEIGHT}px`;
    this.#scroller.onscroll = throttleToFrames(() => this.#updateRows());
    new ResizeObserver(() => this.drawRows()).observe(this.#scroller);
  }

  /** Redraws the timelines of the recordings `indices`, by default all. */
  drawRows(indices = [...this.#timelines.keys()]) {
    for (const index of indices) if (this.#timelines.has(index)) this.#drawRow(index);
    this.#updateRows();
  }

  scrollToRecording(index) {
    const top = index * TIMELINE_ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#scroller;
    this.#scroller.scrollTop = clamp(scrollTop, top + TIMELINE_ROW_HEIGHT - clientHeight, top);
  }

  #drawRow(index) {
    const timeline = this.#timelines.get(index);
    timeline.canvas.parentElement.classList.toggle("selected", this.#view.selection?.recording === index);
    timeline.drawLanes();
  }

  #updateRows() {
    const { scrollTop, clientHeight } = this.#scroller;
    const first = Math.max(0, Math.floor(scrollTop / TIMELINE_ROW_HEIGHT) - TIMELINE_OVERSCAN_ROWS);
    const stop = Math.min(recordings.length, (scrollTop + clientHeight) / TIMELINE_ROW_HEIGHT + TIMELINE_OVERSCAN_ROWS);
    for (const [index, { canvas }] of this.#timelines) {
      if (index >= first && index < stop) continue;
      canvas.parentElement.remove();
      this.#timelines.delete(index);
    }
    for (let index = first; index < stop; index++) if (!this.#timelines.has(index)) this.#createRow(index);
  }

  #createRow(recording) {
    const { name, path, duration } = recordings[recording];
    const canvas = createElement("canvas");
    const row = createElement(
      "div",
      { className: "timeline" },
      createElement("span", { title: path }, name),
      canvas,
      createElement("span", { className: "hint" }, formatTime(duration, 0)),
    );
    row.style.top = `${recording * TIMELINE_ROW_HEIGHT}px`;
    this.#content.append(row);
    this.#timelines.set(recording, new Timeline(canvas, this.#view, { recording, start: 0, end: duration }));
    this.#drawRow(recording);
  }
}

/** The magnified timeline under the player. It follows the selection. */
class DetailTimeline extends Timeline {
  #duration = clamp(16 * (rows.end[0] - rows.start[0]), 2000, 600000);

  constructor(view) {
    super(getElement("detail-canvas"), view, { recording: -1, start: 0, end: 1 }, true);
    getElement("zoom-in").onclick = () => this.#scaleDuration(0.5);
    getElement("zoom-out").onclick = () => this.#scaleDuration(2);
    new ResizeObserver(() => this.drawLanes()).observe(this.canvas);
  }

  followSelection() {
    const { recording, start, end } = this.view.selection;
    const isVisible = recording === this.range.recording && start >= this.range.start && end <= this.range.end;
    if (!isVisible) this.#centerSelection(Math.max(this.#duration, 1.2 * (end - start)));
    this.drawLanes();
  }

  #scaleDuration(factor) {
    this.#duration = Math.max(500, factor * (this.range.end - this.range.start));
    this.#centerSelection(this.#duration);
    this.drawLanes();
  }

  #centerSelection(duration) {
    const { recording, start, end } = this.view.selection;
    const total = recordings[recording].duration;
    const first = clamp((start + end - duration) / 2, 0, total - duration);
    this.range = { recording, start: first, end: Math.min(first + duration, total) };
  }
}
