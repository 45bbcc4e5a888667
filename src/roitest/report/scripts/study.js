// The study as it was written into the page: its record, its rows and their lesions.

const parsed = (selector) =>
  Array.from(document.querySelectorAll(selector), (script) => JSON.parse(script.text));
const [run] = parsed("script.run");
const { settings } = run.record;
const rows = parsed("script.row").map((row, order) => ({ ...row, order }));
for (const row of rows) row.lesions?.forEach((lesion) => (lesion.row = row));

const hasLesions = rows.some((row) => row.lesions);
const hasSlices = rows.some((row) => "slice" in row);
const isAgainstControls = Boolean(settings.controls);

const UNIT = hasSlices ? "slice" : "scan";
const P_LABEL = isAgainstControls ? "p" : "selective p";

// `key` names a column of results.csv or, `overLesions`, of lesions.csv.
// The page corrects nothing itself.
const BH = { key: "bh_pvalue", name: "Benjamini-Hochberg", label: "BH p" };
const HOLM = { key: "holm_pvalue", name: "Holm", label: "Holm p" };
const overLesions = (correction) => ({
  ...correction,
  label: `${correction.label} over lesions`,
  overLesions: true,
});
const CORRECTIONS = {
  none: { key: "pvalue" },
  bh: BH,
  holm: HOLM,
  ...(hasLesions && { "bh-lesions": overLesions(BH), "holm-lesions": overLesions(HOLM) }),
};

const isTested = (item) => item.status === "ok" || item.status === "incomplete";
// What has an outline and a verdict of its own: a row's lesions, or else its one region.
const partsOf = (row) => row.lesions ?? [row];
const tests = rows.flatMap(partsOf).filter(isTested);

const analysed = rows.filter((row) => row.status !== "failed");

// Against controls a p-value is a rank, so it has a floor, which a correction may lift past the
// level.
const controlPatients = greatest([0, ...tests.map((test) => test.control_patients ?? 0)]);
const leastRank = controlPatients ? 1 / (controlPatients + 1) : 0;
const hasFewControls = (level) => leastRank * analysed.length > level;

const rowsWith = (status) => rows.filter((row) => row.status === status);
const rowsByFile = Map.groupBy(rows, (row) => row.image);
const fileCount = (some) => new Set(some.map((row) => row.image)).size;

// Rows with the same reason, if they have one, become one row for each file.
function mergedBy(reasonOf, some) {
  const groups = Map.groupBy(some, (row) =>
    reasonOf(row) ? `${row.image}\n${reasonOf(row)}` : row,
  );
  const merged = (group) => ({ ...group[0], slices: group.map((row) => row.slice) });
  return [...groups.values()].map((group) => (group.length === 1 ? group[0] : merged(group)));
}

// The table's rows.
const entries = mergedBy((row) => row.error, rows);

function titleOf(row) {
  if (row.slices) return `${row.image} [slices ${ranges(row.slices)}]`;
  return "slice" in row ? `${row.image} [slice ${row.slice}]` : row.image;
}
