//! CSV with a header, as a list of objects.

use csv_core::{ReadFieldResult, ReaderBuilder};

use super::{Body, Document, Node, Quoting};

const LONGEST_NAME: usize = 64;

/// Two lines of prose with a comma each are CSV too, so the header must be plain names.
pub fn read(text: &str, start: usize) -> Option<Document<'_>> {
    let header = text.get(start..)?.lines().next()?;
    let delimiter = ['\t', ';', ',']
        .into_iter()
        .find(|it| header.contains(*it))?;
    let is_name = |name: &str| {
        name.len() <= LONGEST_NAME
            && !name.starts_with(|c: char| c.is_whitespace() || c.is_numeric())
            && !name.contains([':', '：', '<', '{', '[', '!', '?', '@', '。'])
    };
    if !header.split(delimiter).all(is_name) {
        return None;
    }
    let mut rows = records(text, start, delimiter as u8)?.into_iter();
    let names = rows.next()?;
    let row = |cells: Vec<_>| {
        let (first, last): (&Node<'_>, &Node<'_>) = (cells.first()?, cells.last()?);
        (cells.len() == names.len()).then_some(Node {
            span: first.span.start..last.span.end,
            body: Body::Map(names.iter().cloned().zip(cells).collect()),
        })
    };
    let rows: Vec<_> = rows.map(row).collect::<Option<_>>()?;
    (!rows.is_empty()).then_some(Document {
        root: Node {
            span: start..text.len(),
            body: Body::List(rows),
        },
        is_serialised: true,
        quoting: Quoting::AsNeeded,
    })
}

fn records(text: &str, mut at: usize, delimiter: u8) -> Option<Vec<Vec<Node<'_>>>> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).build();
    let mut buffer = vec![0; text.len()];
    let (mut records, mut cells) = (Vec::new(), Vec::new());
    let (mut start, mut filled) = (at, 0);
    loop {
        let input = text.as_bytes().get(at..)?;
        let (outcome, taken, written) = reader.read_field(input, buffer.get_mut(filled..)?);
        (at, filled) = (at + taken, filled + written);
        let record_end = match outcome {
            ReadFieldResult::InputEmpty => continue,
            ReadFieldResult::OutputFull => return None,
            ReadFieldResult::End => return Some(records),
            ReadFieldResult::Field { record_end } => record_end,
        };
        let cell = str::from_utf8(buffer.get(..filled)?).ok()?;
        let raw = text.get(start..at)?.trim_start_matches(['\r', '\n']);
        let first = at - raw.len();
        let raw = raw.trim_end_matches(['\r', '\n', delimiter.into()]);
        let span = match raw.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
            Some(inner) => first + 1..first + 1 + inner.len(),
            None => first..first + raw.len(),
        };
        let written = text.get(span.clone()).filter(|written| *written == cell);
        let cell = written.map_or_else(|| cell.to_owned().into(), Into::into);
        cells.push(Node::bare(cell, span));
        records.extend(record_end.then(|| std::mem::take(&mut cells)));
        (start, filled) = (at, 0);
    }
}
