"use strict";
// Only one page of rows is in the document at a time, so the report stays quick at any size.
const PAGE_SIZE = 50;
const byId = (id) => document.getElementById(id);
const parsed = (name) => Array.from(document.querySelectorAll(name), (s) => JSON.parse(s.text));
const [run] = parsed("script.run");
const rows = parsed("script.row").map((row, order) => ({ ...row, order }));
const previews = document.querySelectorAll("script.preview");
const view = { sortBy: "pvalue", ascending: true, page: 0 };

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children); // strings become text, never markup
  return node;
}

const level = () => byId("level").valueAsNumber;
const title = (row) => row.image + ("slice" in row ? ` [slice ${row.slice}]` : "");
const digits = (value, count = 3) => {
  if (value === undefined) return "";
  const isPlain = value === 0 || (Math.abs(value) >= 1e-3 && Math.abs(value) < 1e6);
  return isPlain ? String(Number(value.toPrecision(count))) : value.toExponential(1);
};

function verdict(row) {
  if (row.pvalue === undefined) return row.status.replace("_", " ");
  if (row[byId("correction").value] <= level()) return "significant";
  return row.status === "incomplete" ? "incomplete" : "not significant";
}
const verdictClass = (row) => verdict(row).replace(" ", "-").replace("incomplete", "no-region");

const pvalue = (key, label) => ({
  key,
  label,
  text(row) {
    if (row[key] === 0) return "< 1e-300";
    const isBound = row.status === "incomplete" && key !== "naive_pvalue";
    return (isBound ? "≤ " : "") + digits(row[key]);
  },
});
const number = (key, label) => ({ key, label, text: (row) => digits(row[key], 4) });
const NUMBERS = [
  { ...pvalue("pvalue", "selective p"), value: (row) => row.log_pvalue ?? Math.log(row.pvalue) },
  pvalue("bh_pvalue", "BH p"),
  pvalue("holm_pvalue", "Holm p"),
  pvalue("naive_pvalue", "naive p (not valid)"),
  number("statistic", "statistic"),
  number("standard_error", "std. error"),
  number("estimate", "estimate"),
  {
    key: "confidence_interval",
    label: `${digits(100 * run.record.settings.confidence_level)}% interval`,
    value: (row) => (row.pvalue === undefined ? NaN : (row.confidence_interval[0] ?? -Infinity)),
    text(row) {
      if (row.pvalue === undefined) return "";
      const [low, high] = row.confidence_interval;
      return `${low === null ? "−∞" : digits(low)} to ${high === null ? "∞" : digits(high)}`;
    },
  },
  number("dice", "Dice"),
  { key: "lesions", label: "lesions", value: (row) => row.lesions?.length, text: (row) => String(row.lesions?.length ?? "") },
  { key: "region_size", label: "pixels", text: (row) => row.region_size?.toLocaleString("en") ?? "" },
];
const VERDICT = { key: "verdict", label: "verdict", value: verdict, text: verdict, isText: true };
const usedBy = (items) => NUMBERS.filter(({ key }) => items.some((item) => key in item));
const COLUMNS = [VERDICT, ...usedBy(rows)];
const NAME = { key: "order", label: "scan", isText: true };

function cells(row, columns) {
  const classOf = (column) => (column === VERDICT ? `text ${verdictClass(row)}` : "");
  return columns.map((column) => element("td", classOf(column), column.text(row)));
}

function picture(row) {
  const holder = element("div", "");
  holder.innerHTML = previews[row.order].textContent; // drawn by roitest; it holds no user's text
  for (const path of holder.querySelectorAll("path")) {
    path.classList.add(verdictClass(row.lesions?.[path.dataset.label - 1] ?? row));
  }
  return holder;
}

function showDetail(row) {
  const parts = row.lesions ?? [row];
  const lesion = row.lesions ? [number("lesion", "lesion")] : [];
  const columns = [...lesion, VERDICT, ...usedBy(parts)];
  const lines = parts.map((part, index) => {
    const line = element("tr", "", ...cells(part, columns));
    const path = () => byId("detail-picture").querySelector(`[data-label="${index + 1}"]`);
    line.onmouseenter = () => path()?.classList.add("pointed");
    line.onmouseleave = () => path()?.classList.remove("pointed");
    return line;
  });
  const heading = columns.map((column) => element("th", column.isText ? "text" : "", column.label));
  byId("detail-name").textContent = title(row);
  byId("detail-picture").replaceChildren(picture(row));
  byId("detail-table").replaceChildren(element("tr", "", ...heading), ...lines);
  byId("detail-notes").textContent = (row.notes ?? []).join(" ");
  byId("detail").showModal();
}

function tableRow(row) {
  const thumbnail = element("td", "");
  if (row.status !== "failed") {
    const button = element("button", "", picture(row));
    button.ariaLabel = `Enlarge ${title(row)}`;
    button.onclick = () => showDetail(row);
    thumbnail.append(button);
  }
  const remark = row.error?.replace(`${row.image}: `, "") ?? (row.notes ?? []).join(" ");
  const name = element("td", "text name", title(row), element("small", "", remark));
  return element("tr", "", thumbnail, name, ...cells(row, COLUMNS));
}

function heading(column) {
  const button = element("button", "", column.label);
  button.id = `sort-${column.key}`;
  button.onclick = () => {
    view.ascending = view.sortBy !== column.key || !view.ascending;
    view.sortBy = column.key;
    showPage(0);
    byId(button.id).focus();
  };
  const cell = element("th", column.isText ? "text" : "", button);
  if (view.sortBy === column.key) cell.ariaSort = view.ascending ? "ascending" : "descending";
  return cell;
}

// Rows without a value come last in either direction.
function sorted(items) {
  const column = COLUMNS.find(({ key }) => key === view.sortBy) ?? NAME;
  const value = column.value ?? ((row) => row[column.key]);
  const hasValue = (row) => value(row) !== undefined && !Number.isNaN(value(row));
  const sign = view.ascending ? 1 : -1;
  const compare = (a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b)));
  return [...items.filter(hasValue).sort(compare), ...items.filter((row) => !hasValue(row))];
}

function showPage(page) {
  const [wanted, text] = [byId("filter").value, byId("search").value.toLowerCase()];
  const isWanted = (row) => !wanted || wanted === verdict(row) || wanted === row.status;
  const shown = sorted(rows.filter((row) => isWanted(row) && title(row).toLowerCase().includes(text)));
  const [start, stop] = [page * PAGE_SIZE, Math.min((page + 1) * PAGE_SIZE, shown.length)];
  view.page = page;
  byId("results").replaceChildren(
    element("thead", "", element("tr", "", element("th", ""), ...[NAME, ...COLUMNS].map(heading))),
    element("tbody", "", ...shown.slice(start, stop).map(tableRow)),
  );
  byId("range").textContent = shown.length ? `${start + 1} to ${stop} of ${shown.length}` : "none";
  byId("previous").disabled = page === 0;
  byId("next").disabled = stop >= shown.length;
}

function showCounts(id, tests) {
  const pair = ([label, test]) => [element("dt", "", label), element("dd", "", rows.filter(test).length)];
  byId(id).replaceChildren(...Object.entries(tests).flatMap(pair));
}

function showSummary() {
  const is = (status) => (row) => row.status === status;
  const below = (key) => (row) => row[key] <= level();
  showCounts("statuses", {
    tested: is("ok"),
    "tested, but incomplete": is("incomplete"),
    "no region": is("no_region"),
    failed: is("failed"),
  });
  showCounts("findings", {
    "after Holm": below("holm_pvalue"),
    "after Benjamini-Hochberg": below("bh_pvalue"),
    "selective, uncorrected": below("pvalue"),
    ...(rows.some((row) => "naive_pvalue" in row) && { "naive (not valid)": below("naive_pvalue") }),
  });
  byId("shown-level").textContent = byId("level").value;
}

function showHistogram() {
  const counts = Array(20).fill(0);
  for (const row of rows) if ("pvalue" in row) counts[Math.min(Math.floor(20 * row.pvalue), 19)]++;
  const bar = (count, bin) => {
    const node = element("div", "");
    node.style.height = `${(100 * count) / Math.max(...counts, 1)}%`;
    node.title = `${count} from ${bin / 20} to ${(bin + 1) / 20}`;
    return node;
  };
  byId("histogram").replaceChildren(...counts.map(bar));
}

byId("level").value = run.level;
byId("methods").textContent = run.methods;
byId("record").textContent = JSON.stringify(run.record, null, 2);
byId("previous").onclick = () => showPage(view.page - 1);
byId("next").onclick = () => showPage(view.page + 1);
byId("controls").onsubmit = (event) => event.preventDefault();
byId("controls").oninput = () => {
  showSummary();
  showPage(0);
};
showSummary();
showHistogram();
showPage(0);
