// Connects the views to the selection and to the user's names.

const NEIGHBOR_COUNT = 6;

const annotations = new Annotations(updateLabels);
const labelColorIndices = new Map();
const clustering = new Coloring(
  recordings.map((_, recording) => listClusterSegments(recording, clusterNames)),
  new Map(clusterNames.map((name, index) => [name, index])),
  Array.from(rows.cluster, (cluster) => clusterNames[cluster]),
);
const view = {
  coloring: clustering,
  labeling: null,
  selection: null,
  selectedRow: null,
  onHover: showTooltip,
  onSelectSpan: selectSpan,
  onSelectTime: selectTime,
};
const map = new MapView(selectRow, showTooltip);
const timelines = new TimelineList(view);
const detail = new DetailTimeline(view);
const legend = new Legend(highlightClass, renameClass);
const cards = Array.from({ length: NEIGHBOR_COUNT }, () => new NeighborCard(selectRow));
const player = new LoopPlayer(getElement("player"), (message) =>
  Object.assign(getElement("player-error"), { textContent: message, hidden: !message }),
);

function selectRow(row) {
  selectSpan(getSpan(row), [row]);
}

/** Selects the labeled segment at `time` when coloring by label, and otherwise the row. */
function selectTime(recording, time) {
  const segments = view.coloring === clustering ? [] : view.labeling.segments[recording];
  const segment = segments.findLast(({ start, end }) => start <= time && time < end);
  if (segment) selectSpan({ recording, start: segment.start, end: segment.end });
  else selectRow(findRowAt(recording, time));
}

function selectSpan(span, queryRows = findRowsIn(span)) {
  const previous = view.selection ?? span;
  const neighbors = findNeighbors(span, queryRows, NEIGHBOR_COUNT);
  Object.assign(view, { selection: span, selectedRow: queryRows[queryRows.length >> 1] });
  player.playSpan(span);
  cards.forEach((card, index) => card.showNeighbor(neighbors[index]));
  map.setSelection(view.selectedRow, neighbors.map(({ row }) => row));
  timelines.scrollToRecording(span.recording);
  timelines.drawRows([...new Set([previous.recording, span.recording])]);
  detail.followSelection();
  showSelection();
}

function selectTypedRange() {
  const { recording } = view.selection;
  const { duration } = recordings[recording];
  const readTime = (id) => clamp(Math.round(1000 * getElement(id).valueAsNumber), 0, duration);
  const start = readTime("range-start");
  let end = readTime("range-end");
  // The start is typed first, and may pass the old end.
  if (start !== view.selection.start && start >= end) {
    end = Math.min(start + view.selection.end - view.selection.start, duration);
  }
  if (start < end) selectSpan({ recording, start, end });
  else showSelection();
}

function stepSelection(offset) {
  selectRow(clamp(view.selectedRow + offset, 0, rowCount - 1));
}

function showSelection() {
  const { recording, start, end } = view.selection;
  const { name, path } = recordings[recording];
  Object.assign(getElement("moment-name"), { textContent: name, title: path });
  getElement("range-start").value = start / 1000;
  getElement("range-end").value = end / 1000;
  getElement("moment-class").textContent = describeClasses(view.selectedRow);
  for (const { row, element, player } of cards.filter((card) => card.row !== null)) {
    player.video.style.borderColor = toCssColor(view.coloring.getColor(view.coloring.rowNames[row]));
    element.title = describeRow(row);
  }
}

function describeClasses(row) {
  return [view.labeling.rowNames[row], clustering.rowNames[row]].filter(Boolean).join(" · ");
}

function describeRow(row) {
  const { recording, start, end } = getSpan(row);
  return `${recordings[recording].name}\n${formatTime(start, 2)}–${formatTime(end, 2)}\n${describeClasses(row)}`;
}

function showTooltip({ clientX, clientY }, row) {
  const tooltip = getElement("tooltip");
  tooltip.hidden = row === null;
  if (row === null) return;
  tooltip.textContent = describeRow(row);
  tooltip.style.left = `${clamp(clientX + 12, 0, innerWidth - tooltip.offsetWidth)}px`;
  tooltip.style.top = `${Math.max(0, clientY - tooltip.offsetHeight - 12)}px`;
}

function highlightClass(name) {
  const { coloring } = view;
  coloring.highlighted = name;
  showColoring(coloring);
  if (name === null) return;
  const members = coloring.listRows(name);
  if (members.length) return selectRow(findTypicalRow(members));
  // A label that is shorter than a hop may cover the middle of no row.
  const hasName = ({ label }) => label === name;
  const recording = coloring.segments.findIndex((segments) => segments.some(hasName));
  selectSpan({ ...coloring.segments[recording].find(hasName), recording });
}

function renameClass(name, text) {
  if (view.coloring === clustering) annotations.nameCluster(clusterNames.indexOf(name), text);
  else annotations.renameClass(name, text);
}

function showColoring(coloring) {
  const isByCluster = coloring === clustering;
  view.coloring = coloring;
  getElement("color-by-cluster").setAttribute("aria-pressed", isByCluster);
  getElement("color-by-label").setAttribute("aria-pressed", !isByCluster);
  getElement("legend-hint").textContent = isByCluster
    ? "Press ▶\uFE0E to see a cluster, then type a name for it. Clusters with one name become one class."
    : coloring.names.length
      ? "The classes of the table. Edit a name to rename or merge a class; empty it to leave the class out."
      : "There are no labels yet. Name a cluster, a moment or a range.";
  legend.showClasses(coloring, (name) => (isByCluster ? annotations.clusterLabels[clusterNames.indexOf(name)] : name));
  map.setColoring(coloring);
  if (!view.selection) return;
  timelines.drawRows();
  detail.drawLanes();
  showSelection();
}

/** A new class takes the color of the cluster that it names, unless another class has that. */
function assignClusterColors() {
  const namesInUse = new Set(annotations.segments.flat().map(({ label }) => label));
  for (const name of labelColorIndices.keys()) if (!namesInUse.has(name)) labelColorIndices.delete(name);
  annotations.clusterLabels.forEach((name, cluster) => {
    const isFree = ![...labelColorIndices.values()].includes(cluster);
    if (name && isFree && !labelColorIndices.has(name)) labelColorIndices.set(name, cluster);
  });
}

function updateLabels(isByCluster = view.coloring === clustering) {
  assignClusterColors();
  const { names } = (view.labeling = new Coloring(annotations.segments, labelColorIndices));
  const segmentCount = annotations.segments.reduce((sum, segments) => sum + segments.length, 0);
  getElement("table-summary").textContent = segmentCount
    ? `${formatCount(segmentCount, "segment")} in ${formatCount(names.length, "class", "classes")}`
    : "Name clusters or moments, then download them for finetune.";
  getElement("download").disabled = !segmentCount;
  getElement("undo").disabled = !annotations.canUndo;
  getElement("include-loaded").checked = annotations.usesLoaded;
  getElement("class-names").replaceChildren(...names.map((value) => createElement("option", { value })));
  showColoring(isByCluster ? clustering : view.labeling);
}

function downloadTable() {
  const href = URL.createObjectURL(new Blob([formatTable(annotations.segments)], { type: "text/csv" }));
  createElement("a", { href, download: "segments.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function updatePlayback() {
  for (const each of [player, ...cards.map((card) => card.player)]) each.enforceBounds();
  getElement("playhead").style.transform = `translateX(${detail.toPixels(1000 * player.video.currentTime)}px)`;
  requestAnimationFrame(updatePlayback);
}

getElement("color-by-cluster").onclick = () => showColoring(clustering);
getElement("color-by-label").onclick = () => showColoring(view.labeling);
getElement("include-loaded").onchange = (event) => annotations.setUsesLoaded(event.target.checked);
getElement("download").onclick = downloadTable;
getElement("player").onclick = () => player.togglePause();
getElement("previous").onclick = () => stepSelection(-1);
getElement("next").onclick = () => stepSelection(1);
getElement("range-start").onchange = getElement("range-end").onchange = selectTypedRange;
getElement("clear-name").onclick = () => annotations.nameRange(view.selection, "");
getElement("discard-names").onclick = () => annotations.discardNames();
getElement("undo").onclick = () => annotations.undoEdit();
getElement("name-form").onsubmit = (event) => {
  event.preventDefault();
  annotations.nameRange(view.selection, getElement("range-name").value);
};
addEventListener("keydown", (event) => {
  const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (offset && !event.altKey && !event.metaKey && event.target.tagName !== "INPUT") stepSelection(offset);
});
// An input reports its change only when it loses the focus, which a reload does not cause.
addEventListener("beforeunload", () => document.activeElement?.blur());

getElement("include-loaded-row").hidden = !labels.length;
getElement("summary").textContent = [
  formatCount(recordings.length, "recording"),
  formatTime(totalDuration, 0),
  formatCount(rowCount, "moment"),
].join(" · ");
updateLabels(!labels.length);
selectRow(findTypicalRow(clustering.listRows(clusterNames[0])));
updatePlayback();
