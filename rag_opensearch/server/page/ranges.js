// The service counts code points, whereas a JavaScript string's indices count UTF-16 units.

/** The text in pieces, with `wrap(piece, range)` for each of the ordered, disjoint ranges. */
export function wrapRanges(text, ranges, wrap) {
  const points = Array.from(text);
  const slice = (start, end) => points.slice(start, end).join("");
  const pieces = [];
  let done = 0;
  for (const range of ranges) {
    pieces.push(slice(done, range.start), wrap(slice(range.start, range.end), range));
    done = range.end;
  }
  return [...pieces, slice(done)];
}

/** The ranges in order, with those that overlap joined. */
export function merged(ranges) {
  const joined = [];
  for (const { start, end } of [...ranges].sort((a, b) => a.start - b.start)) {
    const last = joined.at(-1);
    if (last && start <= last.end) last.end = Math.max(last.end, end);
    else joined.push({ start, end });
  }
  return joined;
}

/** One document can give several passages, so its id alone does not place a citation. */
export const overlaps = (hit, citation) =>
  hit.index === citation.index &&
  hit.doc_id === citation.doc_id &&
  hit.start < citation.end &&
  citation.start < hit.end;
