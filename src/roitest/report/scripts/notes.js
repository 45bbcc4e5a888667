// A note that several rows share is said once, under a letter. Its numbers may differ between them.

const NUMBER_IN_TEXT = /((?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)/;
const wordingOf = (note) =>
  note
    .split(NUMBER_IN_TEXT)
    .filter((_, index) => index % 2 === 0)
    .join("#");

const sharedNotes = new Map(
  [
    ...Map.groupBy(
      rows.flatMap((row) => row.notes.map((text) => ({ row, text }))),
      ({ text }) => wordingOf(text),
    ),
  ]
    .map(([wording, uses]) => ({
      wording,
      texts: uses.map(({ text }) => text),
      count: new Set(uses.map(({ row }) => row)).size,
    }))
    .filter(({ count }) => count > 1)
    .map((note, index) => [note.wording, { ...note, letter: letterFor(index) }]),
);

// As the list counts: a to z, then aa.
function letterFor(index) {
  return (
    (index < 26 ? "" : letterFor(Math.floor(index / 26) - 1)) +
    String.fromCharCode(97 + (index % 26))
  );
}

// A number that differs becomes its range.
function merged(texts) {
  const pieces = texts.map((text) => text.split(NUMBER_IN_TEXT));
  const span = (_, index) => {
    const values = [...new Set(pieces.map((each) => each[index]))].sort((a, b) => a - b);
    return values.length === 1 ? values[0] : `[${values[0]} to ${values.at(-1)}]`;
  };
  return pieces[0].map(span).join("");
}

// What stands after a row's name.
function remarksOn(row) {
  const shared = (note) => sharedNotes.get(wordingOf(note));
  const letters = new Set(row.notes.filter(shared).map((note) => shared(note).letter));
  const own = row.error ?? row.notes.filter((note) => !shared(note)).join(" ");
  return [element("sup", "", [...letters].join(", ")), element("small", "", own)];
}

function showNotes() {
  const item = ({ texts, count }) =>
    element("li", "", merged(texts), " ", element("small", "", `(${counted(count, UNIT)})`));
  byId("notes-section").hidden = !sharedNotes.size;
  fill(byId("notes"), [...sharedNotes.values()].map(item));
}
