// Plays time ranges of the recordings in a loop.

class LoopPlayer {
  #span = null;

  /** `onError` gets the reason why a span cannot be played, or an empty string. */
  constructor(video, onError = () => {}) {
    Object.assign(this, { video, onError });
    Object.assign(video, { muted: true, playsInline: true, preload: "auto" });
    video.onloadedmetadata = video.onended = () => this.#restartSpan();
    video.onerror = () => onError("The video does not load. Keep the directory “media” beside this page.");
    // Hidden tabs get no animation frames, and `timeupdate` alone fires too rarely.
    video.ontimeupdate = () => this.enforceBounds();
  }

  playSpan(span) {
    const { url, name, error } = recordings[span.recording];
    this.onError(url ? "" : `Cannot play ${name}: ${error}.`);
    if (!url) return this.unloadVideo();
    this.#span = span;
    if (this.video.getAttribute("src") !== url || this.video.error) this.video.src = url;
    else if (this.video.readyState) this.#restartSpan();
  }

  unloadVideo() {
    this.#span = null;
    this.video.removeAttribute("src");
    this.video.load();
  }

  togglePause() {
    if (this.video.paused) this.#startPlayback();
    else this.video.pause();
  }

  enforceBounds() {
    const { currentTime, paused, seeking } = this.video;
    if (this.#span && !paused && !seeking && 1000 * currentTime >= this.#span.end) this.#restartSpan();
  }

  #restartSpan() {
    if (!this.#span) return;
    this.video.currentTime = this.#span.start / 1000;
    this.#startPlayback();
  }

  #startPlayback() {
    this.video.play().catch(() => {}); // It rejects when another span replaces this one.
  }
}

/** A button that plays one neighbor. */
class NeighborCard {
  #name = createElement("span");
  #details = createElement("span", { className: "hint" });
  player = new LoopPlayer(createElement("video"));
  row = null;

  constructor(onSelect) {
    const properties = { className: "neighbor", onclick: () => onSelect(this.row) };
    this.element = createElement("button", properties, this.player.video, this.#name, this.#details);
    getElement("neighbors").append(this.element);
  }

  /** `neighbor` is undefined if there are too few. */
  showNeighbor(neighbor) {
    this.element.hidden = !neighbor;
    this.row = neighbor?.row ?? null;
    if (!neighbor) return this.player.unloadVideo();
    const span = getSpan(neighbor.row);
    this.#name.textContent = recordings[span.recording].name.replace(/\.\w+$/, "");
    this.#details.textContent = `${formatTime(span.start)} · ${neighbor.similarity.toFixed(2)}`;
    this.player.playSpan(span);
  }
}
