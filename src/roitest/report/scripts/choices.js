// What the reader chose. It is kept in the address, so Back, a reload and a link all restore it.

const DEFAULTS = {
  correction: hasFewControls(run.level) ? "none" : "bh",
  level: run.level,
  filter: "",
  search: "",
  allColumns: false,
  sortBy: "corrected",
  ascending: true,
  page: 0,
};
const choices = { ...DEFAULTS };

// Takes 0.01, 0,01, 1e-2 and 1%. Anything that is no level gives undefined.
function parseLevel(text) {
  const match = /^(\d*\.?\d+)(?:e(-?\d+))?\s*(%?)$/i.exec(text.trim().replace(",", "."));
  const level = match && Number(`${match[1]}e${(match[2] ?? 0) - (match[3] ? 2 : 0)}`);
  return level > 0 && level < 1 ? level : undefined;
}

function readChoices() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const filters = Array.from(byId("filter").options, (option) => option.value);
  Object.assign(choices, {
    correction: Object.hasOwn(CORRECTIONS, given.correction)
      ? given.correction
      : DEFAULTS.correction,
    level: parseLevel(given.level ?? "") ?? DEFAULTS.level,
    filter: filters.includes(given.filter) ? given.filter : "",
    search: given.search ?? "",
    allColumns: given.allColumns === "true",
    sortBy: given.sortBy ?? DEFAULTS.sortBy,
    ascending: given.ascending !== "false",
    page: Math.max(parseInt(given.page) || 0, 0),
  });
}

function saveChoices() {
  const changed = Object.entries(choices).filter(([name, value]) => value !== DEFAULTS[name]);
  history.replaceState(null, "", `#${new URLSearchParams(changed)}`);
}
