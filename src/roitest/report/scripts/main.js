// Joins the controls to the page.

let isPrinting = false;

function showEverything() {
  showSentences();
  showGallery();
  showCounts();
  showVolumes(isPrinting);
  if (isPrinting) showPrintedTable();
  else showTable();
}

function choose(changes, show) {
  Object.assign(choices, { page: 0 }, changes);
  show();
  saveChoices();
}

function showLevelProblem(hasProblem) {
  byId("level").ariaInvalid = hasProblem;
  byId("level-problem").textContent = hasProblem
    ? `Give a level between 0 and 1, such as 0.05 or 5%. The page still shows ${choices.level}.`
    : "";
}

function restoreChoices() {
  readChoices();
  for (const name of ["correction", "level", "filter", "search"]) byId(name).value = choices[name];
  byId("all-columns").checked = choices.allColumns;
  showLevelProblem(false);
  byId("viewer").close();
  showEverything();
}

function setUpControls() {
  fill(
    byId("correction"),
    Object.keys(CORRECTIONS).map((name) => new Option(correctionName(name), name)),
  );
  byId("correction").onchange = ({ target }) =>
    choose({ correction: target.value }, showEverything);
  byId("level").oninput = ({ target }) => {
    const level = parseLevel(target.value);
    if (level) choose({ level }, showEverything);
    showLevelProblem(!level);
  };
  byId("filter").onchange = ({ target }) => choose({ filter: target.value }, showTable);
  byId("search").oninput = ({ target }) => choose({ search: target.value }, showTable);
  byId("all-columns").onchange = ({ target }) =>
    choose({ allColumns: target.checked, page: choices.page }, showTable);
  byId("results").onclick = ({ target }) => {
    const sortBy = target.dataset.sortsBy;
    if (!sortBy) return;
    choose({ sortBy, ascending: sortBy !== choices.sortBy || !choices.ascending }, showTable);
    byId(target.id).focus();
  };
  for (const [id, stride] of [
    ["previous", -1],
    ["next", 1],
  ]) {
    byId(id).onclick = () => {
      if (byId(id).ariaDisabled === "true") return;
      choose({ page: choices.page + stride }, showTable);
      goTo(byId("results-section"));
    };
  }
  for (const link of document.querySelectorAll("[data-goes-to]")) {
    link.hidden = byId(link.dataset.goesTo).hidden;
    link.onclick = () => goTo(byId(link.dataset.goesTo));
  }
}

function goTo(section) {
  section.scrollIntoView();
  section.focus({ preventScroll: true });
}

// Chromium reports screen media once more after a print has begun, and counts the pages then.
function followPrinting() {
  const media = matchMedia("print");
  let isInPrintJob = false;
  const update = ({ type }) => {
    if (type !== "change") isInPrintJob = type === "beforeprint";
    if (isPrinting === (isInPrintJob || media.matches)) return;
    isPrinting = byId("record-details").open = !isPrinting;
    showEverything();
  };
  onbeforeprint = onafterprint = media.onchange = update;
}

setUpViewer();
setUpVolumes();
setUpControls();
showRecord();
showStatuses();
showHistogram();
showNotes();
restoreChoices();
addEventListener("hashchange", restoreChoices);
followPrinting();
