// The user's names, which the browser stores, and the labeled segments that result from them.

class Annotations {
  #storageKey = `temporal-jax/${pageKey}`;
  #loadedSegments = recordings.map(() => []);
  #undoStack = [];
  #state;
  #onChange;

  /** `onChange` is called after each edit, also after one in another tab. */
  constructor(onChange) {
    this.#onChange = onChange;
    for (const [recording, start, end, label] of labels) this.#loadedSegments[recording].push({ start, end, label });
    this.loadedLabels = [...new Set(labels.map((row) => row[3]))].sort();
    this.#restoreState(this.#readStorage());
    addEventListener("storage", (event) => {
      if (event.key !== this.#storageKey) return;
      this.#undoStack = [];
      this.#restoreState(event.newValue);
      onChange();
    });
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get usesLoaded() {
    return this.#state.usesLoaded;
  }

  /** Another clustering has other names, because its indices mean other moments. */
  get clusterLabels() {
    return this.#state.clusters[clusteringKey];
  }

  nameCluster(cluster, name) {
    this.#editState(() => (this.clusterLabels[cluster] = normalizeName(name)));
  }

  /** An empty `name` leaves the range unlabeled, whatever its cluster or loaded label. */
  nameRange({ recording, start, end }, name) {
    const { path } = recordings[recording];
    const range = { start, end, label: normalizeName(name) };
    this.#editState(({ ranges }) => (ranges[path] = overlaySegments(ranges[path] ?? [], [range])));
  }

  /** Renames a class wherever it came from. An empty `name` removes it from the table. */
  renameClass(label, name) {
    const rename = (current) => (current === label ? normalizeName(name) : current);
    this.#editState((state) => {
      const renames = new Map(state.renames);
      for (const loaded of this.loadedLabels) renames.set(loaded, rename(renames.get(loaded) ?? loaded));
      state.renames = [...renames].filter(([from, to]) => from !== to);
      state.clusters[clusteringKey] = this.clusterLabels.map(rename);
      for (const range of Object.values(state.ranges).flat()) range.label = rename(range.label);
    });
  }

  setUsesLoaded(usesLoaded) {
    this.#editState((state) => (state.usesLoaded = usesLoaded));
  }

  discardNames() {
    this.#editState((state) => {
      Object.assign(state, { ranges: {}, renames: [] });
      this.clusterLabels.fill("");
    });
  }

  undoEdit() {
    this.#restoreState(this.#undoStack.pop());
    this.#saveState();
  }

  #editState(edit) {
    this.#undoStack.push(JSON.stringify(this.#state));
    edit(this.#state);
    this.#resolveSegments();
    this.#saveState();
  }

  #readStorage() {
    try {
      return localStorage.getItem(this.#storageKey);
    } catch {
      getElement("storage-warning").hidden = false;
      return null;
    }
  }

  #saveState() {
    try {
      localStorage.setItem(this.#storageKey, JSON.stringify(this.#state));
    } catch {
      getElement("storage-warning").hidden = false;
    }
    this.#onChange();
  }

  #restoreState(text) {
    this.#state = JSON.parse(text) ?? { clusters: {}, ranges: {}, renames: [], usesLoaded: true };
    this.#state.clusters[clusteringKey] ??= clusterNames.map(() => "");
    this.#resolveSegments();
  }

  /** Named ranges take priority over loaded labels, and those over the names of clusters. */
  #resolveSegments() {
    const renames = new Map(this.#state.renames);
    const hasLabel = ({ label }) => label;
    const rename = (segment) => ({ ...segment, label: renames.get(segment.label) ?? segment.label });
    this.segments = recordings.map(({ path }, recording) => {
      const loaded = this.usesLoaded ? this.#loadedSegments[recording].map(rename).filter(hasLabel) : [];
      const lower = overlaySegments(listClusterSegments(recording, this.clusterLabels), loaded);
      return overlaySegments(lower, this.#state.ranges[path] ?? []).filter(hasLabel);
    });
  }
}

function normalizeName(name) {
  return name.normalize().replace(/[\s\p{Cc}]+/gu, " ").trim();
}
