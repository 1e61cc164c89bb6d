//! Writing untrusted text to a terminal.

use std::io::{IsTerminal, Write, stderr, stdin};

use miette::{Diagnostic, GraphicalReportHandler, GraphicalTheme};

/// `text` with everything that could move the cursor, restyle, reorder or hide text spelt out as
/// an escape such as `\u{1b}`. Line feeds and tabs stay.
pub fn safe(text: &str) -> String {
    escape(&text.replace("\r\n", "\n"), &['\n', '\t'])
}

/// Like [`safe`], but on one line, so that the text cannot pose as a line of ours.
pub fn safe_line(text: &str) -> String {
    escape(text, &[])
}

/// Asks a question whose answer is no unless the user types yes. None if there is no terminal.
pub fn confirm(question: &str) -> Option<bool> {
    if !stdin().is_terminal() || !stderr().is_terminal() {
        return None;
    }
    // What was typed before the question appeared is no answer to it.
    #[cfg(unix)]
    rustix::termios::tcflush(stdin(), rustix::termios::QueueSelector::IFlush).ok()?;
    write!(stderr(), "{question} [y/N] ").ok()?;
    let mut answer = String::new();
    let is_read = stdin().read_line(&mut answer).is_ok();
    Some(is_read && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// An error with its causes, source excerpt and help. It has no colours, since they could not be
/// told from escapes that the error quotes.
pub(crate) fn report(error: &dyn Diagnostic) -> String {
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor())
        .with_links(false)
        .with_wrap_lines(false);
    let mut text = String::new();
    match handler.render_report(&mut text, error) {
        Ok(()) => safe(&text),
        Err(_) => safe(&format!("{error}\n")),
    }
}

fn escape(text: &str, keep: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if acts_or_hides(character) && !keep.contains(&character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Joiners are left alone: Persian, Indic scripts and emoji need them.
pub(crate) fn acts_or_hides(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_spelt_out_and_ordinary_text_is_kept() {
        assert_eq!(safe("né\t日本\r\nok"), "né\t日本\nok");
        assert_eq!(
            safe("a\x1b[2Jb\rc\u{9b}d\u{202e}"),
            r"a\u{1b}[2Jb\rc\u{9b}d\u{202e}"
        );
        assert_eq!(safe_line("paid\nallow"), r"paid\nallow");
    }

    #[test]
    fn a_report_does_not_pass_on_what_it_quotes() {
        let error = miette::miette!("no tool named \x1b]0;title\x07");
        assert!(report(error.as_ref()).contains(r"\u{1b}]0;title\u{7}"));
    }
}
