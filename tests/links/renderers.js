// What real renderers would link or load. It shares no code with coda.

import MarkdownIt from "markdown-it";
import { marked } from "marked";
import { micromark } from "micromark";
import { gfm, gfmHtml } from "micromark-extension-gfm";
import { parse } from "parse5";

const markdownIt = (html) => {
  const renderer = new MarkdownIt({ html, linkify: true });
  renderer.linkify.set({ fuzzyLink: true });
  return (text) => renderer.render(text);
};
const options = { allowDangerousHtml: true, extensions: [gfm()], htmlExtensions: [gfmHtml()] };
const RENDERERS = {
  "markdown-it": markdownIt(true),
  "markdown-it without HTML": markdownIt(false),
  marked: (text) => marked.parse(text),
  micromark: (text) => micromark(text, options),
  HTML: (text) => text,
};

function inStyle(css) {
  const character = (_, hex, other) => other ?? String.fromCodePoint(Math.min(parseInt(hex, 16), 0xfffd));
  const found = css.matchAll(/url\(\s*((?:\\[\da-f]{1,6}\s?|\\.|[^\s"'()\\])*)\s*\)|@import\s*'((?:\\.|[^'\n\\])*)'/gi);
  return [...found].map((match) => (match[1] ?? match[2]).replace(/\\(?:([\da-f]{1,6})\s?|(.))/gi, character));
}

function inSrcset(value) {
  const found = value.matchAll(/[\t\n\f\r ,]*(?:([^\t\n\f\r ]*[^\t\n\f\r ,]),+(?=[\t\n\f\r ]|$)|([^\t\n\f\r ]+)[^,]*)/g);
  return [...found].map((match) => match[1] ?? match[2]);
}

/** Each address under `node`, and whether it is fetched without a click. */
function* addresses(node) {
  const loaded = (all) => all.map((address) => [address, true]);
  const tag = node.tagName;
  for (const { name, value } of node.attrs ?? []) {
    if (name === "href" && ["link", "base", "image"].includes(tag)) yield [value, true];
    else if (name === "href" || name === "action") yield [value, false];
    else if (["src", "poster", "background", "data"].includes(name)) yield [value, true];
    else if (name === "srcset") yield* loaded(inSrcset(value));
    else if (name === "style") yield* loaded(inStyle(value));
    else if (name === "srcdoc") yield* addresses(parse(value));
    else if (name === "content" && tag === "meta") yield* loaded(value.match(/^\s*\d+[;,\s]+(?:url\s*=\s*)?(.*)/is)?.slice(1) ?? []);
  }
  if (tag === "style") yield* loaded(inStyle(node.childNodes.map((child) => child.value ?? "").join("")));
  for (const child of node.childNodes ?? []) yield* addresses(child);
}

/** Every link to a host other than the page's that some renderer makes of `text`. */
export function links(text) {
  return Object.entries(RENDERERS).flatMap(([renderer, render]) =>
    [...addresses(parse(`<body>${render(text)}<p class="footer" id='end'>`))].flatMap(([address, loads]) =>
      ["https://page.invalid/", "http://page.invalid/"]
        .map((page) => URL.parse(address, page))
        .filter((url) => url?.hostname && url.hostname !== "page.invalid")
        .map((url) => ({ renderer, url, loads })),
    ),
  );
}
