// The top of the page: the findings' pictures, the counts and the histogram.

const MOST_CARDS = 12;
const MOST_VOLUME_CARDS = 6;
const BINS = 20;

function card(row, list) {
  const lines = [
    element("strong", "", titleOf(row)),
    element("span", `verdict ${verdictClass(row)}`, correctedPhrase(row)),
    row.lesions
      ? element(
          "span",
          "",
          `${lesionCounts(row)} ${row.lesions.length === 1 ? "lesion" : "lesions"} significant`,
        )
      : "",
  ];
  const planes = element("span", "planes", ...detailedPictures(row, strongestPart(row)));
  return button(
    "plain card",
    () => openViewer(list, row),
    planes,
    element("span", "caption", ...lines),
  );
}

// Each file's strongest slice comes before any file's second.
function spreadOverFiles(ranked) {
  const strongest = new Set(
    [...Map.groupBy(ranked, (row) => row.image).values()].map(([first]) => first),
  );
  return [...strongest, ...ranked.filter((row) => !strongest.has(row))];
}

function showGallery() {
  const ranked = byEvidence(rows.filter(isTested));
  const found = significantAmong(ranked);
  const isOfVolumes = ranked.length > 0 && profileOf(ranked[0]) !== undefined;
  const most = isOfVolumes ? MOST_VOLUME_CARDS : MOST_CARDS;
  const shown = found.length ? spreadOverFiles(found).slice(0, most) : ranked.slice(0, most / 2);
  const title =
    found.length > most ? `Findings: ${most} of the ${counted(found.length, UNIT)}` : "Findings";
  byId("gallery-title").textContent = found.length
    ? title
    : "Nothing is significant. The least p-values";
  byId("gallery-title").hidden = !shown.length;
  byId("gallery").classList.toggle("of-volumes", isOfVolumes);
  fill(
    byId("gallery"),
    shown.map((row) => card(row, ranked)),
  );
}

function countsLine(tag, [label, ...counts], className = "") {
  return element(
    "tr",
    className,
    element(tag, "text", label),
    ...counts.map((count) => element(tag, "", count)),
  );
}

function showStatuses() {
  const labels = {
    ok: "tested",
    incomplete: "stopped short",
    no_region: "no region",
    failed: "failed",
  };
  const lines = Object.entries(labels).map(([status, label]) =>
    countsLine("td", [label, whole(rowsWith(status).length)]),
  );
  fill(byId("statuses"), [countsLine("th", ["status", `${UNIT}s`]), ...lines]);
}

function showCounts() {
  const line = (label, passes, className) => {
    const found = rows.filter((row) => partsOf(row).some(passes));
    const counts = [
      hasLesions && tests.filter(passes).length,
      found.length,
      hasSlices && fileCount(found),
    ];
    return countsLine(
      "td",
      [label, ...counts.filter((count) => count !== false).map(whole)],
      className,
    );
  };
  const lines = Object.keys(CORRECTIONS).map((name) =>
    line(
      correctionName(name),
      (part) => isSignificant(part, name),
      name === choices.correction ? "chosen" : "",
    ),
  );
  if (tests.some((test) => "naive_pvalue" in test)) {
    lines.push(line("naive p (not valid)", (part) => part.naive_pvalue <= choices.level));
  }
  const headings = [
    "correction",
    hasLesions && "lesions",
    `${UNIT}s`,
    hasSlices && "volumes",
  ].filter(Boolean);
  byId("counts-title").textContent = `Significant at ${choices.level}`;
  fill(byId("counts"), [countsLine("th", headings), ...lines]);
}

function showHistogram() {
  const counts = Array(BINS).fill(0);
  for (const { pvalue } of tests) counts[Math.min(Math.floor(BINS * pvalue), BINS - 1)]++;
  const [left, width, base, height, most] = [36, 276, 104, 96, greatest([1, ...counts])];
  const yOf = (count) => base - (height * count) / most;
  const bar = (count, bin) =>
    shape(
      "rect",
      {
        x: left + (width * bin) / BINS + 0.5,
        y: yOf(count),
        width: width / BINS - 1,
        height: base - yOf(count),
      },
      shape("title", {}, `${count} from ${bin / BINS} to ${(bin + 1) / BINS}`),
    );
  const rule = (y, more) => shape("line", { x1: left, x2: left + width, y1: y, y2: y, ...more });
  const label = (x, y, anchor, text) => shape("text", { x, y, "text-anchor": anchor }, text);
  // Against controls, a scan with a region outranks all those without, so even clear ones crowd
  // to the left.
  const even = [
    rule(yOf(tests.length / BINS), { "stroke-dasharray": "4 3" }),
    label(left + width / 2, base + 30, "middle", "- - - an even spread"),
  ];
  byId("histogram-title").textContent = isAgainstControls
    ? "P-values against controls"
    : "Selective p-values";
  fill(byId("histogram"), [
    ...counts.map(bar),
    rule(base),
    ...[0, most].map((count) => label(left - 5, yOf(count) + 3, "end", whole(count))),
    ...[0, 0.25, 0.5, 0.75, 1].map((p) => label(left + width * p, base + 14, "middle", p)),
    ...(isAgainstControls || !tests.length ? [] : even),
  ]);
}
