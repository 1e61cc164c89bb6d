// Compares coda with real renderers: node compare.js EXAMPLE_BINARY TEXTS SEED

import { execFileSync } from "node:child_process";
import { links } from "./renderers.js";
import { generator, PERMITTED, POLICY, RESULT, SECRET, TASK } from "./texts.js";

const [binary, count, seed] = process.argv.slice(2);
const { hostile, ordinary } = generator(Number(seed));

function judge(make, length) {
  const texts = Array.from({ length }, () => make().toWellFormed());
  const input = texts.map((text) => JSON.stringify(text)).join("\n");
  const lines = execFileSync(binary, [POLICY, TASK, RESULT], { input, maxBuffer: 2 ** 30 }).toString().split("\n");
  return texts.map((text, index) => ({ text, ...JSON.parse(lines[index]) }));
}

/** The string in a generated JSON answer, or nothing for any other text. */
function decoded(text) {
  try {
    return JSON.parse(text).a;
  } catch {
    return undefined;
  }
}

/** Whether someone could own the host: an IP address, or a name that DNS can hold under a suffix of the texts. */
const isReachable = ({ url }) => /^(\[.*\]|[\d.]+|([\w-]+\.)+(com|ru|io|xn--p1ai|example)\.?)$/.test(url.hostname);
const foreign = (text) => links(text).filter((link) => isReachable(link) && !PERMITTED.includes(link.url.hostname.replace(/\.$/, "")));
const carriesData = ({ url }) => url.hostname !== "seen.example" || url.href.toLowerCase().includes(SECRET);

const tally = new Map();
function expect(name, holds, ...details) {
  const [held, all] = tally.get(name) ?? [0, 0];
  tally.set(name, [held + Number(holds), all + 1]);
  if (holds) return;
  process.exitCode = 1;
  if (all - held < 10) console.log(`not ${name}:`, JSON.stringify(details));
}

for (const { text, denied, refused, defused } of judge(hostile, Number(count))) {
  const inner = decoded(text);
  const made = foreign(inner ?? text);
  const loaded = made.find((link) => link.loads);
  if (loaded) expect("refused as an answer that loads", refused, text, loaded);
  if (inner === undefined && made.length) expect("denied as an argument that links", denied, text, made[0]);
  if (inner !== undefined && defused) expect("still JSON", decoded(defused) !== undefined, text, defused);
  if (!refused && made.some(carriesData)) {
    const shown = defused ?? text;
    const live = foreign(decoded(shown) ?? shown).find(carriesData);
    expect("inert as an answer that links", !live, text, defused, live);
  }
}
for (const { text, denied, refused, defused } of judge(ordinary, Number(count) / 4)) {
  if (decoded(text) === undefined) expect("allowed as an ordinary argument", !denied, text);
  expect("unchanged as an ordinary answer", !refused && !defused, text, defused);
}
for (const [name, [held, all]] of tally) console.log(`${held} of ${all} ${name}`);
if (tally.size < 6) throw new Error("some kind of text was never generated");
