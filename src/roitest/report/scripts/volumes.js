// A line for each volume, tested whole or by slices: its count of findings, and where they lie.

const FIRST_VOLUMES = 10;
const volumes = [...rowsByFile.values()].filter((own) => hasSlices || profileOf(own[0]));
let showsAllVolumes = false;

function volumeCounts(own, layout) {
  const parts = own.flatMap(partsOf).filter(isTested);
  const failed = own.filter((row) => row.status === "failed").length;
  if (failed === own.length) return "failed";
  if (!parts.length && !failed) return "no region";
  const slices = new Set(layout ? significantSlices(layout) : []);
  const share = (count, total, noun) => `${whole(count)} of ${counted(total, noun)} significant`;
  let counts = verdict(own[0]);
  if (hasLesions) counts = share(significantAmong(parts).length, parts.length, "lesion");
  else if ("slice" in own[0]) counts = share(slices.size, own.length, "slice");
  const where = slices.size ? `: ${slices.size === 1 ? "slice" : "slices"} ${ranges(slices)}` : "";
  return counts + where + (failed ? `; ${counted(failed, "slice")} failed` : "");
}

function volumeLine(strongest, ranked) {
  const own = rowsByFile.get(strongest.image);
  const layout = own.every((row) => row.status === "failed") ? undefined : layoutOf(own[0]);
  const list = hasSlices ? own : ranked;
  const open = (slice) => openViewer(list, (hasSlices && own[slice]) || strongest);
  const name = button("plain", () => open(), own[0].image);
  const about = element("div", "name", name, element("small", "", volumeCounts(own, layout)));
  return element(
    "li",
    "",
    about,
    layout ? strip(layout, [], open) : element("small", "name", own[0].error ?? ""),
  );
}

function showVolumes(isPrinting) {
  const ranked = byEvidence(volumes.map((own) => byEvidence(own)[0]));
  const shown = isPrinting || showsAllVolumes ? ranked : ranked.slice(0, FIRST_VOLUMES);
  fill(
    byId("volumes"),
    shown.map((row) => volumeLine(row, ranked)),
  );
  byId("more-volumes").textContent = showsAllVolumes
    ? "Show fewer"
    : `Show all ${whole(volumes.length)} volumes`;
}

function setUpVolumes() {
  byId("volumes-section").hidden = !volumes.length;
  byId("more-volumes").hidden = volumes.length <= FIRST_VOLUMES;
  byId("more-volumes").onclick = () => {
    showsAllVolumes = !showsAllVolumes;
    showVolumes(false);
  };
}
