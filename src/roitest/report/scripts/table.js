// The table of results. On screen it holds one page of rows, so it stays quick at any size.

const PAGE_SIZE = 50;
const NAME = { key: "name", label: UNIT, isText: true, value: (row) => row.order };
const VERDICT = {
  key: "verdict",
  label: "verdict",
  isText: true,
  value: (row) => STACKING.indexOf(verdictClass(row)),
};

// Without case or accents, however they are encoded. These letters have no accent to take off.
const PLAIN_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d", ı: "i", ς: "σ" };
const folded = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/\p{M}/gu, "")
    .replace(/\P{ASCII}/gu, (letter) => PLAIN_LETTERS[letter] ?? letter);
const searchTexts = new Map(entries.map((row) => [row, folded(titleOf(row))]));

function filtered(items) {
  const text = folded(choices.search.trim());
  const isWanted = (row) =>
    ["", verdict(row), row.status.replace("_", " ")].includes(choices.filter);
  return items.filter((row) => isWanted(row) && searchTexts.get(row).includes(text));
}

// Rows without a value come last in either direction. Ties go by the evidence.
function sorted(items, columns) {
  const { value, order = value } = columns.find(({ key }) => key === choices.sortBy) ?? columns[2];
  const ranked = byEvidence(items);
  const keyed = ranked.filter((row) => value(row) !== undefined).map((row) => [order(row), row]);
  const ascending = keyed.sort((a, b) => compare(a[0], b[0])).map(([, row]) => row);
  return [
    ...(choices.ascending ? ascending : ascending.reverse()),
    ...ranked.filter((row) => value(row) === undefined),
  ];
}

// A narrow window keeps the first three columns: the name, the verdict and its p-value.
const cellClass = (column, index) => (column.isText ? "text" : index > 2 ? "if-wide" : "");

function sortButton({ key, label }) {
  const sort = Object.assign(element("button", "plain", label), { id: `sort-${key}` });
  sort.dataset.sortsBy = key;
  return sort;
}

function headings(columns, contentOf) {
  const heading = (column, index) => {
    const cell = element("th", cellClass(column, index), contentOf(column));
    if (choices.sortBy === column.key)
      cell.ariaSort = choices.ascending ? "ascending" : "descending";
    return cell;
  };
  const corner = Object.assign(element("th", "thumbnail"), { ariaLabel: "picture" });
  return element("thead", "", element("tr", "", corner, ...columns.map(heading)));
}

function cells(item, name, columns) {
  const content = (column) => (column === VERDICT ? [verdictLabel(item)] : [textOf(column, item)]);
  const others = columns.map(
    (column, index) =>
      column !== NAME && element("td", cellClass(column, index), ...content(column)),
  );
  return [element("td", "text name", ...name), ...others.filter(Boolean)];
}

function screenRow(row, columns, list) {
  const open = () => openViewer(list, row);
  const thumbnail = Object.assign(element("td", "thumbnail", ...smallPictures(row)), {
    onclick: open,
  });
  return element(
    "tr",
    "",
    thumbnail,
    ...cells(row, [button("plain", open, titleOf(row)), ...remarksOn(row)], columns),
  );
}

function showTable() {
  const { corrected, main, other } = columnsFor(entries);
  const columns = [NAME, VERDICT, corrected, ...main, ...(choices.allColumns ? other : [])];
  const list = sorted(filtered(entries), columns);
  choices.page = Math.max(Math.min(choices.page, Math.ceil(list.length / PAGE_SIZE) - 1), 0);
  const [start, stop] = [
    choices.page * PAGE_SIZE,
    Math.min((choices.page + 1) * PAGE_SIZE, list.length),
  ];
  const body = element(
    "tbody",
    "",
    ...list.slice(start, stop).map((row) => screenRow(row, columns, list)),
  );
  fill(byId("results"), [headings(columns, sortButton), body]);
  byId("results-frame").classList.toggle("all-columns", choices.allColumns);
  byId("range").textContent = list.length
    ? `${whole(start + 1)} to ${whole(stop)} of ${whole(list.length)}`
    : "No row matches.";
  byId("pages").hidden = list.length <= PAGE_SIZE;
  byId("previous").ariaDisabled = start === 0;
  byId("next").ariaDisabled = stop === list.length;
}

// Paper gets every row and lesion.
// Numbers that have no column wrap on a line beneath, so none is cut off.
function showPrintedTable() {
  const { corrected, main, other } = columnsFor([...entries, ...tests]);
  const columns = [NAME, VERDICT, corrected, ...main];
  const linesOf = (item, name) => {
    const facts = item.lesions
      ? []
      : factsOf(item, other).map((pair) => element("span", "", pair.join(" ")));
    const rest = Object.assign(element("td", "text", ...facts), { colSpan: columns.length });
    return [
      element("tr", "", ...cells(item, name, columns)),
      ...(facts.length ? [element("tr", "rest", rest)] : []),
    ];
  };
  const group = (row) => {
    const lines = [
      ...linesOf(row, [element("strong", "", titleOf(row)), ...remarksOn(row)]),
      ...(row.lesions ?? []).flatMap((lesion) => linesOf(lesion, [`lesion ${lesion.lesion}`])),
    ];
    const pictures = row.region_size ? smallPictures(row) : [];
    lines[0].prepend(
      Object.assign(element("td", "thumbnail", ...pictures), { rowSpan: lines.length }),
    );
    return fill(element("tbody", lines.length < 20 ? "short" : ""), lines);
  };
  const shown = mergedBy((row) => row.region_size === 0 && `empty ${row.notes}`, entries);
  // Chromium leaves buttons out of the headings that it repeats on each page.
  fill(byId("results"), [
    headings(columns, ({ label }) => label),
    ...sorted(shown, [...columns, ...other]).map(group),
  ]);
}
