//! The links that a renderer loads unasked, and so can carry data out of an answer.

use super::links::{self, Link};

/// The links that Markdown or HTML in `text` would load. Markup that renderers read in different
/// ways counts as loading.
pub fn find(text: &str) -> Vec<Link> {
    if !text.contains("![") && !text.contains('<') {
        return Vec::new();
    }
    let mut found = links::find(text);
    found.retain(|link| link.loads);
    found
}
