// Reads what packing.py wrote: one kind's attention on one article.
async function unpack(article, kind) {
  const { kept, rows, peaks, data: text } = article.kinds[kind.name];
  const zipped = new Blob([Uint8Array.from(atob(text), (character) => character.charCodeAt(0))]);
  const stream = zipped.stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const words = article[kind.keys].words.length;
  const special = peaks.length * words;
  const levels = special + peaks.length * rows.length;
  const plane = peaks.length * rows.length * kept;
  const weight = (at) => (bytes[at] / 255) ** 2;
  return {
    kept,
    overall: (head) => Array.from({ length: words }, (_, word) => peaks[head] * weight(head * words + word)),
    // The weights of one attending word, or null for a word that has no piece.
    row(head, word) {
      const row = rows.indexOf(word);
      if (row < 0) return null;
      const weights = new Array(words).fill(0);
      for (let rank = 0; rank < kept; rank++) {
        const at = levels + (head * kept + rank) * rows.length + row;
        weights[(word + bytes[at + plane] + 256 * bytes[at + 2 * plane]) % words] += weight(at);
      }
      return { weights, special: weight(special + head * rows.length + row) };
    },
  };
}
