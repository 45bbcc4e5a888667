// Where along a volume its regions lie: a bar for each slice, stacked by verdict.

const STACKING = ["significant", "not-significant", "incomplete", "no-region", "failed"];

// Each piece is the area that one region or lesion, `part`, has in one slice.
function layoutOf(row) {
  if ("slice" in row) {
    const slices = rowsByFile.get(row.image);
    const piecesOf = (each) =>
      partsOf(each).map((part) => ({ slice: each.slice, area: part.region_size, part }));
    return { axis: settings.slices, length: slices.length, pieces: slices.flatMap(piecesOf) };
  }
  const profile = profileOf(row);
  if (!profile) return undefined;
  const pieces = Object.entries(profile.areas).flatMap(([label, [start, areas]]) =>
    areas.map((area, offset) => ({ slice: start + offset, area, part: partWithLabel(row, label) })),
  );
  return { ...profile, pieces };
}

function bars({ length, pieces }) {
  const areas = STACKING.map(() => Array(length).fill(0));
  const totals = Array(length).fill(0);
  for (const { slice, area = 0, part } of pieces) {
    areas[STACKING.indexOf(verdictClass(part))][slice] += part.status === "failed" ? 1 : area;
    totals[slice] += area;
  }
  // Every bar starts with a fifth of the height, so that a small finding shows beside a large one.
  const [largest, gap] = [greatest([1, ...totals]), length > 150 ? 0 : 0.08];
  const heights = totals.map((total) => 0.2 + (0.8 * total) / largest);
  const tops = Array(length).fill(1);
  return STACKING.flatMap((name, index) => {
    const outlines = areas[index].map((area, slice) => {
      if (!area) return "";
      const share = Math.max(area / Math.max(totals[slice], 1), name === "significant" ? 0.2 : 0);
      const height = share * heights[slice];
      tops[slice] -= height;
      return `M${slice + gap} ${tops[slice]}h${1 - 2 * gap}v${height}H${slice + gap}z`;
    });
    return outlines.some(Boolean) ? [shape("path", { class: name, d: outlines.join("") })] : [];
  });
}

function significantSlices({ pieces }) {
  return pieces.filter(({ area, part }) => area && isSignificant(part)).map(({ slice }) => slice);
}

// `marked` are slices to draw a box around. `onPick` gets the slice that was clicked.
function strip(layout, marked, onPick) {
  const { axis, length } = layout;
  const svg = shape(
    "svg",
    { viewBox: `0 0 ${length} 1`, preserveAspectRatio: "none", role: "img" },
    ...bars(layout),
  );
  svg.ariaLabel = `Significant slices: ${ranges(significantSlices(layout)) || "none"}`;
  if (marked.length) {
    const x = least(marked);
    svg.append(shape("rect", { class: "current", x, width: greatest(marked) + 1 - x, height: 1 }));
  }
  svg.onclick = (event) => {
    const { left, width } = svg.getBoundingClientRect();
    onPick?.(
      Math.min(Math.max(Math.floor((length * (event.clientX - left)) / width), 0), length - 1),
    );
  };
  const ends = [0, `slice along axis ${axis}`, length - 1].map((text) => element("span", "", text));
  return element("div", onPick ? "strip clickable" : "strip", svg, element("small", "", ...ends));
}
