// A row's pictures, with each outline in the colour of its verdict.

// They were drawn by roitest, and hold no user's text.
function storedSvgs(kind, row) {
  const holder = document.createElement("template");
  holder.innerHTML = byId(`${kind}-${row.order}`)?.text ?? "";
  return [...holder.content.children];
}

// A picture counts a row's lesions from 1. Their numbers may run on from the slice before.
const labelOf = (part) => (part.row ? part.row.lesions.indexOf(part) + 1 : 1);
const partWithLabel = (row, label) => partsOf(row)[label - 1];

function framed(svg, row) {
  for (const path of svg.querySelectorAll("path")) {
    const part = partWithLabel(row, path.dataset.label);
    path.classList.add(verdictClass(part));
    if (isSignificant(part)) path.parentNode.append(path); // on top of its neighbours
  }
  for (const number of svg.querySelectorAll("text"))
    number.textContent = partWithLabel(row, number.textContent).lesion;
  svg.ariaLabel = `${titleOf(row)} ${captionOf(svg)}`.trim();
  return element("span", "picture", svg);
}

const captionOf = (svg) => svg.querySelector("title").textContent;
const smallPictures = (row) => storedSvgs("small", row).map((svg) => framed(svg, row));

// The best that the report holds of this part: three planes of a volume, or one picture.
function detailedPictures(row, part) {
  const showsPart = ({ dataset }) => !dataset.through || Number(dataset.through) === labelOf(part);
  const detailed = storedSvgs("detail", row).filter(showsPart);
  return (detailed.length ? detailed : storedSvgs("small", row)).map((svg) => {
    const frame = framed(svg, row);
    const [left, top] = svg.dataset.sides ?? "";
    if (left) frame.append(element("span", "side left", left), element("span", "side top", top));
    return frame;
  });
}

const strongestPart = (row) => byEvidence(partsOf(row))[0];

// Of a volume that was tested whole: { axis, length, areas }. Any other row has none.
function profileOf(row) {
  const found = /data-profile='(.*?)'/.exec(byId(`small-${row.order}`)?.text ?? "");
  return found ? JSON.parse(found[1]) : undefined;
}
