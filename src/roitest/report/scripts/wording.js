// The page's sentences: the summary, the legend and the methods. They follow the reader's choices.

function correctionName(correction) {
  const { name, overLesions } = CORRECTIONS[correction];
  if (!hasLesions) return name ?? "none";
  return name ? `${name} over ${overLesions ? "lesion" : UNIT}s` : `within each ${UNIT} only`;
}

function correctionPhrase() {
  const { name, overLesions } = CORRECTIONS[choices.correction];
  if (!name) return `without correction across ${UNIT}s`;
  return `after ${name} correction${hasLesions ? ` over all ${overLesions ? "lesion" : UNIT}s` : ""}`;
}

// How the verdicts of a row and of its lesions hang together.
function lesionRule() {
  if (!hasLesions) return "";
  if (CORRECTIONS[choices.correction].overLesions)
    return `A ${UNIT} counted as significant if one of its lesions did.`;
  return (
    `In a significant ${UNIT}, a lesion counted as significant if it had p ≤ ${choices.level}, ` +
    `allowing for the other lesions of that ${UNIT} only.`
  );
}

function findingsPhrase() {
  const found = significantAmong(rows);
  const outOf = (count, total, noun) =>
    `${count ? whole(count) : "none"} of ${counted(total, noun)}`;
  const details = [
    hasLesions && outOf(significantAmong(tests).length, tests.length, "lesion"),
    hasSlices && found.length && `in ${outOf(fileCount(found), fileCount(analysed), "volume")}`,
  ].filter(Boolean);
  const claim = `${found.length > 1 ? "have" : "has"} a significant ${hasLesions ? "lesion" : "region"}`;
  return `${outOf(found.length, analysed.length, UNIT)} ${claim}${details.length ? ` (${details.join(", ")})` : ""}`;
}

function summarySentence() {
  const [empty, incomplete, failed] = ["no_region", "incomplete", "failed"].map(rowsWith);
  const isLost = (row) => rowsByFile.get(row.image).every((each) => each.status === "failed");
  const [lostFiles, lostSlices] = [
    fileCount(failed.filter(isLost)),
    failed.filter((row) => !isLost(row)).length,
  ];
  const rest = [
    tests.length && empty.length && `${counted(empty.length, UNIT)} had no region`,
    incomplete.length && `${counted(incomplete.length, UNIT)} stopped short`,
    lostFiles && `${counted(lostFiles, hasSlices ? "file" : "scan")} failed`,
    lostSlices && `${counted(lostSlices, "slice")} failed`,
  ].filter(Boolean);
  const against = isAgainstControls ? " against controls" : "";
  const [finding, terms] = tests.length
    ? [capitalised(findingsPhrase()), `${against} at level ${choices.level} ${correctionPhrase()}`]
    : [`No ${UNIT} has a region to test`, ""];
  return [element("strong", "", finding), `${terms}${rest.length ? `; ${listed(rest)}` : ""}.`];
}

function limitOfControls() {
  if (!hasFewControls(choices.level)) return "";
  const floor = `With ${counted(controlPatients, "control patient")}, no p-value is below ${digits(leastRank)}`;
  if (leastRank > choices.level) return `${floor}, so nothing can be significant at this level.`;
  return (
    `${floor}: too high for a single finding to pass a correction across ${counted(analysed.length, UNIT)}. ` +
    `Without one, expect up to ${digits(100 * choices.level)}% of clear ${UNIT}s to be significant by chance.`
  );
}

function showLegend() {
  const { label } = correctedColumn(choices.correction);
  const isUndecided = (part) =>
    part.region_size && !["significant", "not significant"].includes(verdict(part));
  const key = (name, text) => element("li", "", element("span", `swatch ${name}`), text);
  const sign = (text) => element("li", "", text);
  const items = [
    key(
      "significant",
      hasLesions ? "significant lesion" : `significant: ${label} ≤ ${choices.level}`,
    ),
    key("not-significant", "not significant"),
    rows.flatMap(partsOf).some(isUndecided) && key("incomplete", "incomplete, or not tested"),
    hasSlices && rowsWith("failed").length && key("failed", "failed"),
    rowsWith("incomplete").length && sign("≤ an upper bound: the search stopped short"),
    tests.some((test) => test.approximate) &&
      sign("≈ approximate: the noise was estimated from the image"),
  ];
  fill(byId("legend"), items.filter(Boolean));
  byId("rule").textContent = lesionRule();
}

function methodsParagraph() {
  if (!tests.length) return run.methods;
  const [family, noun] = CORRECTIONS[choices.correction].overLesions
    ? [tests, "lesion"]
    : [rows.filter(isTested), UNIT];
  const found = whole(significantAmong(family).length);
  const outcome = `Of the ${counted(family.length, noun)} tested, ${found} had p ≤ ${choices.level} ${correctionPhrase()}.`;
  return [run.methods, outcome, lesionRule()].join(" ").trim();
}

const MEANING = isAgainstControls
  ? "A small p-value says that the region scores higher than nearly all clear scans of other patients do. It holds only if those were acquired and prepared as this one was."
  : "A small p-value says that the mean intensities differ by more than the stated noise explains.";

function showSentences() {
  fill(byId("summary"), summarySentence());
  byId("limit").textContent = limitOfControls();
  showLegend();
  byId("methods").textContent = methodsParagraph();
}

function showRecord() {
  const { model, versions } = run.record;
  const scope = hasSlices
    ? `${counted(rows.length, "slice")} of ${counted(rowsByFile.size, "file")}`
    : counted(rows.length, "scan");
  const test = isAgainstControls
    ? "against controls"
    : settings.method && `method ${settings.method}`;
  const about = [
    scope,
    model.file ?? model.function ?? model.module,
    test,
    `version ${versions.roitest}`,
  ];
  byId("subtitle").textContent = about.filter(Boolean).join(" · ");
  byId("meaning").textContent =
    `${MEANING} It is not a diagnosis, and a large one does not show that a region is normal.`;
  const flat = (prefix, value) =>
    value?.constructor === Object
      ? Object.entries(value).flatMap(([name, item]) => flat(`${prefix} ${name}`, item))
      : value === null
        ? []
        : [[prefix.trim(), String(value)]];
  const libraries = Object.entries(versions)
    .map((pair) => pair.join(" "))
    .join(", ");
  fill(
    byId("record"),
    terms([...flat("model", model), ...flat("", settings), ["versions", libraries]]),
  );
}
