// graphclinic.explain for the browser: faults/{pastes,phrases,tracebacks,matching}.py, function
// for function. Its patterns and limits are those modules' own, written out by search_data.py, and
// tests/book/test_search.py holds the two to the same answers.
"use strict";

const explain = (() => {
  const { limits, phrases, escaped, lookalikes } = CATALOGUE;
  const regex = ([source, flags], more = "") => new RegExp(source, flags + more);
  const once = (name) => regex(CATALOGUE.patterns[name]);
  const every = (name) => regex(CATALOGUE.patterns[name], "g");
  const count = (text, part) => text.split(part).length - 1;
  const words = (text) => text.split(/\s+/).filter(Boolean);

  function sortedBy(items, key) {
    const compare = (a, b) => a.map((part, i) => part - b[i]).find(Boolean) ?? 0;
    const keyed = items.map((item) => [key(item), item]);
    return keyed.sort(([a], [b]) => compare(a, b)).map(([, item]) => item);
  }

  // pastes.py

  function strings(content) {
    if (typeof content === "string") return [content];
    if (Array.isArray(content) && content.every((line) => typeof line === "string")) {
      return [content.map((line) => line.replace(/\n$/, "")).join("\n")];
    }
    return typeof content === "object" ? Object.values(content ?? {}).flatMap(strings) : [];
  }

  function notebookOutputs(cells) {
    const outputs = cells.flatMap((cell) => (Array.isArray(cell?.outputs) ? cell.outputs : []));
    const isError = (output) => output?.output_type === "error";
    const error = (each) => strings(each.traceback).join("\n") || `${each.ename}: ${each.evalue}`;
    const printed = outputs.filter((each) => !isError(each)).flatMap((each) => strings(each?.text));
    return [...outputs.filter(isError).map(error), ...printed];
  }

  function unpack(text) {
    if (!/^\s*[{["]/.test(text)) return [text];
    try {
      const content = JSON.parse(text);
      return Array.isArray(content.cells) ? notebookOutputs(content.cells) : strings(content);
    } catch {} // perhaps a log with one record a line
    try {
      const wordiest = (all) => sortedBy(all, (each) => [-count(each, " "), -each.length])[0] ?? "";
      const records = text.split("\n").filter((line) => line.trim());
      const lines = records.map((record) => wordiest(strings(JSON.parse(record))));
      return [lines.map((line) => line.replace(/\n+$/, "")).join("\n")];
    } catch {
      return [text];
    }
  }

  function withoutSharedPrefix(text) {
    if (count(text, "\n") < 2) return text;
    const sample = text.slice(0, 50000).split("\n").filter((line) => line.trim());
    let lines = sample.map((line) => words(line.slice(0, 300).replace(/\d+/g, "0")));
    const enough = Math.max(3, 0.7 * lines.length);
    const prefix = [];
    let following;
    while (prefix.length <= limits.prefix) {
      following = new Map();
      for (const word of lines.map((line) => line[prefix.length]).filter(Boolean)) {
        following.set(word, (following.get(word) ?? 0) + 1);
      }
      const [word, times] = sortedBy([...following], ([, n]) => [-n])[0] ?? ["", 0];
      if (times < enough || word === "File" || word === "@") break;
      lines = lines.filter((line) => line[prefix.length] === word);
      prefix.push(word);
    }
    if (!prefix.length || prefix.length > limits.prefix || following.size < 3) return text;
    const parts = prefix.map((word) => word.replace(/\W/g, "\\$&").replaceAll("0", "\\d+"));
    return text.replace(new RegExp(`^[ \\t]*${parts.join("[ \\t]+")} ?`, "gm"), "");
  }

  // Only ever given one entity, which holds no tag.
  const entities = document.createElement("textarea");
  const unescaped = (entity) => Object.assign(entities, { innerHTML: entity }).value;

  function clean(text) {
    const escapedLines = count(text, "\\n ") + count(text, '\\n"');
    if (escapedLines > count(text, "\n") / 4 || text.includes('File \\"')) {
      text = text.replace(every("ESCAPE"), (found) => escaped[found[1]] ?? "\x1b");
    }
    if (text.includes("</") || text.includes("<br")) {
      text = text.replace(every("LINE_TAG"), "\n").replace(every("TAG"), "");
    }
    text = text.replace(every("ENTITY"), unescaped).replace(every("COLOUR"), "");
    text = text.replaceAll("\r\n", "\n");
    for (const [odd, plain] of Object.entries(lookalikes)) text = text.replaceAll(odd, plain);
    return withoutSharedPrefix(text).replace(every("PREFIX"), "");
  }

  // phrases.py. A message arrives as its squeezed fragments.

  const squeeze = (text) => text.replace(/[^A-Za-z0-9_']/g, "").toLowerCase();

  function contains(squeezed, [first, ...rest]) {
    if (!rest.every((fragment) => squeezed.includes(fragment))) return false;
    for (let at = squeezed.indexOf(first); at >= 0; at = squeezed.indexOf(first, at + 1)) {
      let position = at + first.length;
      const follows = (fragment) => {
        const gap = squeezed.substr(position, limits.gap + fragment.length).indexOf(fragment);
        position += gap + fragment.length;
        return gap >= 0;
      };
      if (rest.every(follows)) return true;
    }
    return false;
  }

  // tracebacks.py

  function splitErrors(documents) {
    const errors = [];
    let chain = 0;
    for (const text of documents) {
      chain += 1;
      let [start, hasTraceback, linked] = [0, false, false];
      for (const divider of text.matchAll(every("DIVIDER"))) {
        const isTraceback = divider[0].endsWith(")");
        if (!(linked && isTraceback)) {
          errors.push({ text: text.slice(start, divider.index), hasTraceback, chain });
          chain += isTraceback;
        }
        start = divider.index + divider[0].length;
        [hasTraceback, linked] = [isTraceback, !isTraceback];
      }
      errors.push({ text: text.slice(start), hasTraceback, chain });
    }
    return errors;
  }

  function messageOf({ text, hasTraceback }) {
    let start = hasTraceback ? text.search(once("RAISED")) : 0;
    while (start > 0 && /[A-Za-z]/.test(text[start - 1])) start -= 1;
    return text.slice(Math.max(start, 0));
  }

  function shortened(text) {
    const end = limits.frames;
    return text.length <= 2 * end ? text : `${text.slice(0, end)}\n${text.slice(-end)}`;
  }

  // The code of the innermost frame outside libraries, or undefined.
  function failingCode(whole) {
    const text = whole.split(once("OP_STACK"), 2).join("\n");
    const frames = [...text.matchAll(every("FRAME"))];
    const codes = frames.flatMap((frame, i) => {
      let [file, number] = frame.slice(1).filter((group) => group !== undefined);
      if (once("LIBRARY").test(file.replace(/\s*\n\s*/g, "").replaceAll("\\", "/"))) return [];
      let below = text.slice(frame.index + frame[0].length, frames[i + 1]?.index).slice(0, 2000);
      below = below.split(once("RAISED"))[0];
      const arrow = below.match(once("ARROW"));
      if (arrow) [number, below] = arrow.slice(1);
      const code = words(below.replace(once("FRAME_TAIL"), "")).join(" ");
      return number ? [code.slice(0, limits.code)] : [];
    });
    return codes.at(-1);
  }

  // matching.py

  function evidenceOf(error) {
    const text = shortened(error.text);
    const [code, squeezed] = [failingCode(text), squeeze(text)];
    const hasFrame = code !== undefined;
    const shows = (some) => some.some((phrase) => contains(squeezed, phrase));
    function support(fault) {
      const onLine = hasFrame && fault.failing_line.some((piece) => ` ${code}`.includes(piece));
      const expected = hasFrame && (fault.is_ambiguous || fault.clues[0]);
      return onLine + shows(fault.clues) || -Boolean(expected);
    }
    function allows({ fault, kind }) {
      if (fault.needs_a_run) return false;
      const isForeign = shows(phrases.otherFrameworks) && !shows([["tensorflow"]]);
      if (isForeign && fault.family !== "tpu") return false;
      if (fault.only_xla && once("KERNEL_RAN").test(text) && !once("XLA_RAN").test(text)) return false;
      if (kind !== "python_messages") return true;
      if (!shows(phrases.signsOfTracing)) return false;
      return fault.needs_its_line ? support(fault) > 0 : !fault.is_ambiguous || support(fault) >= 0;
    }
    return { hasFrame, support, allows };
  }

  function hitsIn(error) {
    const squeezed = `${squeeze(messageOf(error))}'`;
    return CATALOGUE.faults.flatMap((fault) =>
      fault.messages
        .filter(({ fragments }) => contains(squeezed, fragments))
        .map(({ kind, fragments }) => ({ fault, kind, length: fragments.join("").length })),
    );
  }

  function ranked(hits, evidence) {
    const settlesIt = ({ fault, kind }) =>
      kind === "messages" && !(fault.fallback || fault.red_herring || fault.is_ambiguous);
    hits = hits.filter(evidence.allows);
    if (hits.some(settlesIt)) hits = hits.filter(({ fault }) => !fault.fallback);
    const rank = ({ fault, kind, length }) => [
      kind === "warnings",
      -evidence.support(fault),
      fault.fallback,
      -length,
      -fault.likelihood,
    ];
    return sortedBy(hits, rank).map(({ fault, kind }) => {
      const warned = kind === "warnings";
      return { fault, warned, hasFrame: evidence.hasFrame && !warned };
    });
  }

  function findMatches(documents) {
    const errors = splitErrors(documents);
    const [chains, seen, best] = [new Map(), new Set(), new Map()];
    for (const [index, error] of errors.entries()) {
      const superseded = errors[index + 1]?.chain === error.chain;
      const kind = `${superseded} ${chains.has(error.chain) && error.chain} ${error.text}`;
      const hits = seen.has(kind) ? [] : hitsIn(error);
      if (!hits.length) continue;
      if (seen.add(kind).size > limits.errors) break;
      const found = ranked(hits, evidenceOf(error));
      let earlier = chains.get(error.chain) ?? [];
      if (found.some((each) => !each.warned && !each.fault.fallback)) {
        earlier = earlier.filter((each) => each.warned || each.fault.red_herring);
      }
      chains.set(error.chain, [...earlier, ...found]);
    }
    for (const each of [...chains.values()].flat()) {
      const known = best.get(each.fault);
      if (!known || (each.hasFrame && !known.hasFrame)) best.set(each.fault, each);
    }
    return sortedBy([...best.values()], (each) => [each.warned, !each.hasFrame]);
  }

  return (text) => {
    const documents = [...new Set(unpack(text.replace(/^\ufeff+/, "")))].map(clean);
    const faults = findMatches(documents).map((each) => each.fault);
    const real = faults.filter((fault) => !fault.red_herring);
    return real.length ? real : faults;
  };
})();
