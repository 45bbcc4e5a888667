// The one rule behind every verdict on the page.
// A row is significant exactly if one of its outlines is.

// Across rows, a row has its p-value from results.csv, and a lesion has its own within the row.
// Over lesions, a lesion has its p-value from lesions.csv, and a row has the least of its lesions'.
function correctedP(item, correction = choices.correction) {
  const { key, overLesions } = CORRECTIONS[correction];
  if (!isTested(item)) return undefined;
  if (item.lesions && overLesions)
    return least(item.lesions.filter(isTested).map((lesion) => lesion[key]));
  return item.row && !overLesions ? item.adjusted_pvalue : item[key];
}

function isSignificant(item, correction) {
  if (item.row && !isSignificant(item.row, correction)) return false;
  return correctedP(item, correction) <= choices.level;
}

const significantAmong = (items, correction) =>
  items.filter((item) => isSignificant(item, correction));

function verdict(item) {
  if (isSignificant(item)) return "significant";
  if (item.status === "no_region" && item.region_size) return "not tested";
  return item.status === "ok" ? "not significant" : item.status.replace("_", " ");
}

const verdictClass = (item) => verdict(item).replace("not tested", "no region").replace(" ", "-");
const verdictLabel = (item) => element("span", `verdict ${verdictClass(item)}`, verdict(item));

const logP = (item) => (isTested(item) ? (item.log_pvalue ?? Math.log(item.pvalue)) : undefined);
const compare = (a, b) => (a > b) - (a < b);

// The strongest finding first, and what was not tested last. Ties go by the score, then the size.
function byEvidence(items) {
  const keysOf = (item) => [
    correctedP(item) ?? Infinity,
    logP(item) ?? Infinity,
    -(item.score ?? 0),
    -(item.region_size ?? 0),
  ];
  const inOrder = ([a], [b]) => a.reduce((order, key, index) => order || compare(key, b[index]), 0);
  return items
    .map((item) => [keysOf(item), item])
    .sort(inOrder)
    .map(([, item]) => item);
}
