// The study as it was written into the page: its record, its rows and their lesions.

const parsed = (selector) => Array.from(document.querySelectorAll(selector), (script) => JSON.parse(script.text));
const [run] = parsed("script.run");
const { settings } = run.record;
const rows = parsed("script.row").map((row, order) => ({ ...row, order }));
for (const row of rows) row.lesions?.forEach((lesion) => (lesion.row = row));

const hasLesions = rows.some((row) => row.lesions);
const hasSlices = rows.some((row) => "slice" in row);
const isAgainstControls = rows.some((row) => row.method === "controls");

const UNIT = hasSlices ? "slice" : "scan";
const P_LABEL = isAgainstControls ? "p against controls" : "selective p";

// `key` names a column of results.csv or, `overLesions`, of lesions.csv. The page corrects nothing itself.
const BH = { key: "bh_pvalue", name: "Benjamini-Hochberg", label: "BH p" };
const HOLM = { key: "holm_pvalue", name: "Holm", label: "Holm p" };
const overLesions = (correction) => ({ ...correction, label: `${correction.label} over lesions`, overLesions: true });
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

const rowsWith = (status) => rows.filter((row) => row.status === status);
const rowsByFile = Map.groupBy(rows, (row) => row.image);
const fileCount = (some) => new Set(some.map((row) => row.image)).size;

// The table's rows: a file's slices that failed for one reason are one.
const entries = [...Map.groupBy(rows, (row) => (row.error ? `${row.image}\n${row.error}` : row)).values()].map(
  (group) => (group.length === 1 ? group[0] : { ...group[0], slices: group.map((row) => row.slice) }),
);

function titleOf(row) {
  if (row.slices) return `${row.image} [slices ${ranges(row.slices)}]`;
  return "slice" in row ? `${row.image} [slice ${row.slice}]` : row.image;
}
