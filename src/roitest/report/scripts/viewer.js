// One row at a time, large, with all its numbers.
// It steps through the list that it was opened from.

const viewer = { list: [], index: 0 };

function openViewer(list, row) {
  Object.assign(viewer, { list, index: list.indexOf(row) });
  stage.zoom = 1;
  if (!byId("viewer").open) byId("viewer").showModal();
  showInViewer(row);
}

function stepViewer(stride) {
  if (!viewer.list[viewer.index + stride]) return;
  viewer.index += stride;
  showInViewer(viewer.list[viewer.index]);
}

function showInViewer(row) {
  byId("viewer-name").textContent = titleOf(row);
  byId("viewer-verdict").replaceChildren(
    verdictLabel(row),
    " ",
    element("span", "aside", correctedPhrase(row)),
  );
  byId("viewer-place").textContent = `${whole(viewer.index + 1)} of ${whole(viewer.list.length)}`;
  byId("viewer-previous").ariaDisabled = viewer.index === 0;
  byId("viewer-next").ariaDisabled = viewer.index === viewer.list.length - 1;
  const remarks = row.error ? [row.error] : row.notes;
  fill(
    byId("viewer-notes"),
    remarks.map((text) => element("p", row.error ? "" : "aside", text)),
  );
  showLesions(row);
  showPart(row, strongestPart(row) ?? row);
}

function showLesions(row) {
  const lesions = row.lesions ?? [];
  const columns = [lesionColumn(), SIZE];
  const line = (lesion) => {
    const number = button("", () => showPart(row, lesion), lesion.lesion);
    number.ariaLabel = `Show lesion ${lesion.lesion}`;
    const cells = columns.map((each) => element("td", "", textOf(each, lesion)));
    return element(
      "tr",
      "",
      element("td", "text", number),
      element("td", "text", verdictLabel(lesion)),
      ...cells,
    );
  };
  const headings = [
    ...["lesion", "verdict"].map((label) => element("th", "text", label)),
    ...columns.map(({ label }) => element("th", "", label)),
  ];
  byId("lesions-frame").hidden = !lesions.length;
  fill(byId("lesions"), [element("tr", "", ...headings), ...lesions.map(line)]);
}

function showPart(row, part) {
  byId("lesions")
    .querySelectorAll("button")
    .forEach((each, index) => (each.ariaPressed = row.lesions[index] === part));
  const { corrected, main, other } = columnsFor([part]);
  byId("facts-title").textContent = part.lesion ? `Lesion ${part.lesion}` : "";
  fill(byId("facts"), terms(factsOf(part, [corrected, ...main, ...other])));
  showPictures(row, part);
  showPosition(row, part);
}

function showPictures(row, part) {
  const frames = detailedPictures(row, part);
  const svgs = frames.map((frame) => frame.firstChild);
  const figure = (frame) =>
    element("figure", "", frame, element("figcaption", "aside", captionOf(frame.firstChild)));
  fill(byId("stage"), frames.map(figure));
  const outlines = byId("stage").querySelectorAll(`[data-label="${labelOf(part)}"]`);
  if (row.lesions?.length > 1) outlines.forEach((path) => path.classList.add("selected"));
  setStage(svgs, labelOf(part));
  const step = greatest(svgs.map((svg) => Number(svg.dataset.step)));
  const remarks = [
    step === 1 ? "Full resolution." : step > 1 ? `At 1/${step} of full resolution.` : "",
    part.lesion && !outlines.length ? `The report holds no picture of lesion ${part.lesion}.` : "",
  ];
  byId("resolution").textContent = remarks.join(" ").trim();
}

function showPosition(row, part) {
  const layout = layoutOf(row);
  if (!layout) return byId("viewer-strip").replaceChildren();
  const slices = rowsByFile.get(row.image);
  const marked = layout.pieces.filter((piece) => piece.part === part).map((piece) => piece.slice);
  const pickLesion = (slice) =>
    showPart(row, layout.pieces.find((piece) => piece.slice === slice)?.part ?? part);
  byId("viewer-strip").replaceChildren(
    "slice" in row
      ? strip(layout, [row.slice], (slice) => openViewer(slices, slices[slice]))
      : strip(layout, marked, pickLesion),
  );
}

const VIEWER_KEYS = {
  ArrowLeft: "viewer-previous",
  ArrowRight: "viewer-next",
  "+": "zoom-in",
  "=": "zoom-in",
  "-": "zoom-out",
  0: "zoom-fit",
  o: "outlines",
  O: "outlines",
};
const MOVES = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function onViewerKey(event) {
  if (!byId("viewer").open || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.shiftKey && event.key in MOVES) moveStage(...MOVES[event.key]);
  else if (event.key in VIEWER_KEYS) byId(VIEWER_KEYS[event.key]).click();
  else return;
  event.preventDefault();
}

function setUpViewer() {
  byId("viewer-previous").onclick = () => stepViewer(-1);
  byId("viewer-next").onclick = () => stepViewer(1);
  byId("viewer-close").onclick = () => byId("viewer").close();
  byId("zoom-in").onclick = () => zoomTo(stage.zoom * 2);
  byId("zoom-out").onclick = () => zoomTo(stage.zoom / 2);
  byId("zoom-fit").onclick = () => zoomTo(1);
  byId("outlines").onchange = ({ target }) =>
    byId("stage").classList.toggle("no-outlines", !target.checked);
  document.addEventListener("keydown", onViewerKey);
}
