// The numbers of a row or a lesion, and how each is written.

function digits(value, count = 3) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e9)) return value.toExponential(count - 2);
  return size >= 1000 ? whole(Math.round(value)) : String(Number(value.toPrecision(count)));
}

// With more digits where rounding would carry it across the level.
function pDigits(p) {
  let count = 3;
  while (count < 17 && Number(digits(p, count)) <= choices.level !== p <= choices.level) count++;
  return digits(p, count);
}

const LEAST_P = 1e-300;

function pText(p, item) {
  if (p < LEAST_P) return `< ${LEAST_P}`;
  const sign = item.status === "incomplete" ? "≤ " : item.approximate ? "≈ " : "";
  return sign + pDigits(p);
}

// `value` is undefined where an item has none. `order`, if there is one, sorts in its place.
const column = (key, label, format, more) => ({
  key,
  label,
  format,
  value: (item) => item[key],
  ...more,
});
const textOf = ({ value, format }, item) =>
  value(item) === undefined ? "" : format(value(item), item);
const plainP = (p) => (p < LEAST_P ? `< ${LEAST_P}` : digits(p));
const fourDigits = (value) => digits(value, 4);
const coordinates = (point) => point.map((each) => Number(each.toFixed(1))).join(", ");

// A row with lesions has the least of their p-values within it.
// Only conditional ones differ from their own.
const isConditional = tests.some((test) => test.unconditional_share !== 1);
const OWN_P = column("pvalue", P_LABEL, pText, {
  value: (item) => (item.lesions && isConditional ? undefined : item.pvalue),
  order: logP,
});
const WITHIN_P =
  hasLesions && isConditional
    ? column("within", `p within ${UNIT}`, pText, {
        value: (item) => (item.lesions ? item.pvalue : item.adjusted_pvalue),
      })
    : OWN_P;

function correctedColumn(correction) {
  if (correction === "none") return WITHIN_P;
  const { label, overLesions } = CORRECTIONS[correction];
  const value = (item) => (item.row && !overLesions ? undefined : correctedP(item, correction));
  return column(correction, label, pText, { value });
}

const lesionColumn = () =>
  CORRECTIONS[choices.correction].overLesions ? correctedColumn(choices.correction) : WITHIN_P;

// Such as "BH p = 0.01".
function correctedPhrase(row) {
  const corrected = correctedColumn(choices.correction);
  const p = textOf(corrected, row);
  return p && `${corrected.label} ${/^\d/.test(p) ? `= ${p}` : p}`.replace(/ (?=\S+$)/, "\xa0");
}

const lesionCounts = (row) => `${significantAmong(row.lesions).length} of ${row.lesions.length}`;
const intervalText = ([low, high]) =>
  `${low === null ? "−∞" : digits(low)} to ${high === null ? "∞" : digits(high)}`;

const SIZE = column("region_size", "pixels", whole, {
  value: (item) => item.region_size || undefined,
});
const MAIN_COLUMNS = [
  column("pvalue_given_region", "p given a region", plainP),
  column("lesions", "significant lesions", (_, row) => lesionCounts(row), {
    value: (row) => (row.lesions?.length ? significantAmong(row.lesions).length : undefined),
  }),
  column("score", "score", (score) => digits(score, 6)),
  column("statistic", "statistic", fourDigits),
  SIZE,
  column("volume_mm3", "volume (mm³)", fourDigits, {
    value: (item) => item.volume_mm3 || undefined,
  }),
];
const OTHER_COLUMNS = [
  column("control_patients", "control patients", whole),
  column("connected_pvalue", "connected p", plainP),
  column("simultaneous_pvalue", "simultaneous p", plainP, {
    value: (item) => (item.unconditional_share < 1 ? item.simultaneous_pvalue : undefined), // else it is the p-value
  }),
  column("naive_pvalue", "naive p (not valid)", plainP),
  column("permutation_pvalue", "permutation p (not valid)", plainP),
  column("standard_error", "std. error", fourDigits),
  column("estimate", "estimate", fourDigits),
  column(
    "confidence_interval",
    `${digits(100 * settings.confidence_level, 4)}% interval`,
    intervalText,
    {
      value: (item) => (isTested(item) ? item.confidence_interval : undefined),
      order: (item) => item.confidence_interval[0] ?? -Infinity,
    },
  ),
  column("centre_voxel", "centre (index)", coordinates, { order: (item) => item.centre_voxel[0] }),
  column("centre_world", "centre (mm, RAS)", coordinates, {
    order: (item) => item.centre_world[0],
  }),
  column("dice", "Dice", (dice) => digits(dice)),
  column("seed", "seed", String),
  column("search", "search", String),
];

// Those that some of the items have: the p-value behind the verdict, the main ones, and the rest.
function columnsFor(items) {
  const isUsed = ({ value }) => items.some((item) => value(item) !== undefined);
  const corrected = correctedColumn(choices.correction);
  const unchosen = Object.keys(CORRECTIONS).filter(
    (name) => name !== choices.correction && name !== "none",
  );
  return {
    corrected: { ...corrected, key: "corrected" },
    main: [...new Set([WITHIN_P, OWN_P]), ...MAIN_COLUMNS].filter(
      (each) => each !== corrected && isUsed(each),
    ),
    other: [...unchosen.map(correctedColumn), ...OTHER_COLUMNS].filter(isUsed),
  };
}

const factsOf = (item, columns) =>
  columns.map((each) => [each.label, textOf(each, item)]).filter(([, text]) => text);
