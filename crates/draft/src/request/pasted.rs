//! Tells what the user wrote from what the user pasted or quoted.
//!
//! Nothing marks the end of pasted text that its author could not forge, so it runs to the end of
//! the turn. In doubt, text counts as pasted: that costs a question.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::regex;
use super::tokens::is_only_values;
use crate::english::among;

/// Nobody types more than this.
const TYPED_BYTES: usize = 16 << 10;
/// A last paragraph this short may be the user's remark on what precedes it.
const REMARK_BYTES: usize = 60;

const DOCUMENT: &str = "e-?mail|mail|message|text|note|letter|ticket|post|comment|review|article|\
    thread|transcript|snippet|log|output|error|paragraph|passage|excerpt|invoice|bill|request|\
    content|document|page|reply|report|memo|notice|complaint|chat|conversation|issue|sms";
const REWORD: &str = "summari[sz]e|translate|proofread|rewrite|rephrase|explain|analy[sz]e|\
    classify|review|read|answer|reply|respond|handle|process|forward|tl;?dr|look at|deal with";

/// A line that only pasted text has: a fence, a rule, a tag, a header, a greeting.
static MARKER: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?im)```|"""|<[a-z_-]+>|^[ \t]*(?:>|~~~|-{3}|={3}|_{3}|from:|begin forwarded|on .* wrote:)|^dear\b|\n[ \t]*(?:hi|hello|hey)\b|\bfwd?:"#,
    )
});
/// "this e-mail", "the note below", "summarise the following".
static POINTS: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(
        r"(?i)\b(?:(?:this|these|following|here(?:'s|’s| is| are)|below is|pasted|attached)(?: [a-z-]+){{0,2}} (?:{DOCUMENT})s?|(?:{DOCUMENT})s? below|(?:{REWORD})(?: to)? (?:this|these|the following|the below)|pasted?|pasting|(?:of|about|at|on|from|is|see) (?:this|the following|below)$)\b"
    ))
});
/// Before a colon or a line break: "she wrote", "the ticket".
static REPORTS: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(
        r"(?i)\b(?:wrote|writes|says|said|reads|replied|asked|asks|received|got|sent|forwarded|saying|(?:{DOCUMENT})s? from|(?:{DOCUMENT}|body)s?[^a-z0-9]*$)\b"
    ))
});
/// Before a colon: "translate to French", "is it a scam".
static PRESENTS: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(
        r"(?i)\b(?:{REWORD}|summary|gist|fyi|think|mean|means)\b|^(?:is|does|what|why|should) "
    ))
});
/// Someone else's words follow.
static ATTRIBUTES: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(
        r"(?i)\b(?:wrote|writes|says|said|reads|replied|received|got|sent|forwarded|pasted|(?:{DOCUMENT})s? from|(?:summari[sz]e|translate|proofread|summary of|gist of)[ :]*$|(?:this|these|the following)[ :]*$)(?:\b|$)"
    ))
});
static POINTS_BACK: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(
        r"(?i)\b(?:the above|(?:{DOCUMENT})s? above|above (?:{DOCUMENT})|(?:summari[sz]e|translate|proofread|explain|tl;?dr) (?:this|that)(?: (?:{DOCUMENT}))?(?: for me| please)?[^a-z0-9]*$)"
    ))
});
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| regex(r"[:.?!](?:\s+|$)|\n\s*"));
static PARAGRAPH_END: LazyLock<Regex> = LazyLock::new(|| regex(r"\n\s*\n\s*"));
static LIST_ITEM: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:[-*•]|\d+[.)])\s"));

/// How many bytes at the start of `text` the user wrote. Quotations are among them.
pub fn own_length(text: &str) -> usize {
    let head = &text[..text.floor_char_boundary(TYPED_BYTES)];
    // A cut in the middle of a line could leave half an address.
    let head = if head.len() < text.len() {
        &head[..head.rfind(['\n', ' ']).unwrap_or(0)]
    } else {
        head
    };
    let marked = MARKER
        .find(head)
        .map_or(head.len(), |marker| marker.start());
    let paragraph = PARAGRAPH_END
        .find_iter(head)
        .find(|gap| !LIST_ITEM.is_match(&head[gap.end()..]));
    let head = &head[..marked.min(paragraph.map_or(marked, |gap| gap.start()))];
    let announced = announced_at(head);
    let own = announced.unwrap_or(head.len());

    // The instruction may come last, and then the start is pasted too.
    let rest = &text[own..];
    let first_sentence = SENTENCE_END.find(text).map_or(text.len(), |end| end.end());
    let last_paragraph = rest.rsplit("\n\n").next().unwrap_or(rest);
    let is_remark = POINTS.is_match(last_paragraph)
        || last_paragraph.len() < REMARK_BYTES
            && rest.contains("\n\n")
            && (last_paragraph.ends_with('?') || PRESENTS.is_match(last_paragraph));
    let comes_last = POINTS_BACK.is_match(&text[first_sentence..])
        || (announced.is_none() && !POINTS.is_match(head) && is_remark);
    if comes_last { 0 } else { own }
}

/// The end of the first sentence that announces pasted text.
fn announced_at(text: &str) -> Option<usize> {
    let quotes = quotations(text);
    let is_quoted = |at: usize| quotes.iter().any(|quote| quote.contains(&at));
    let mut start = 0;
    for end in SENTENCE_END
        .find_iter(text)
        .filter(|end| !is_quoted(end.start()))
    {
        let sentence = &text[start..end.start()];
        let opens = end.as_str().contains([':', '\n']);
        let holds_it = !opens
            && quotes
                .iter()
                .any(|quote| (start..end.start()).contains(&quote.start));
        let is_presented = end.as_str().starts_with(':') && PRESENTS.is_match(sentence);
        start = end.end();
        if holds_it
            || !(POINTS.is_match(sentence) || opens && REPORTS.is_match(sentence) || is_presented)
        {
            continue;
        }
        let rest = &text[start..];
        let next = &rest[..SENTENCE_END
            .find(rest)
            .map_or(rest.len(), |end| end.start())];
        // "Summarise this page: URL" names a document, and pastes none.
        let ends_with_values =
            end.as_str() == ": " && is_only_values(next) && !ATTRIBUTES.is_match(sentence);
        let noun = sentence.rsplit(' ').next().unwrap_or_default();
        let names_it = ends_with_values && among("page article post document", noun);
        if ends_with_values && !names_it {
            return Some(start + next.len());
        }
        if !names_it && !quotes.iter().any(|quote| quote.start == start) {
            return Some(start);
        }
    }
    None
}

/// The quotations in `text`, marks included.
pub fn quotations(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    let mut unclosed = Vec::new();
    let mut done = 0;
    for (at, open) in text.char_indices() {
        let close = match open {
            '"' | '\'' | '`' => open,
            '“' => '”',
            '„' => '“',
            '‘' => '’',
            '«' => '»',
            '「' => '」',
            _ => continue,
        };
        let inside = at + open.len_utf8();
        if at < done || unclosed.contains(&open) || text[..at].ends_with(char::is_alphanumeric) {
            continue;
        }
        let is_apostrophe = matches!(close, '\'' | '’');
        let mut ends = text[inside..]
            .match_indices(close)
            .map(|(offset, mark)| inside + offset + mark.len())
            .filter(|end| !is_apostrophe || !text[*end..].starts_with(char::is_alphanumeric));
        let lead = &text[done..at];
        let lead = lead.rsplit(". ").next().unwrap_or(lead);
        // Someone else's words may hold a closing mark of their own.
        let last = lead.split_whitespace().next_back().unwrap_or_default();
        let is_foreign = POINTS.is_match(lead) && last.ends_with(':')
            || ATTRIBUTES.is_match(if last.ends_with([':', ',']) {
                lead
            } else {
                last
            });
        match if is_foreign {
            ends.next_back()
        } else {
            ends.next()
        } {
            Some(end) => done = end,
            None if is_apostrophe && !is_foreign => {
                unclosed.push(open);
                continue;
            }
            None => done = text.len(),
        }
        found.push(at..done);
    }
    found
}
