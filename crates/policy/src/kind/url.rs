//! URLs: `https://host/path?query#fragment`, or `//host/...` where no scheme was written.

use url::{Host, Position, Url};

use crate::text::{fold, percent_decode};

pub fn normalize(text: &str) -> Option<String> {
    // Browsers drop or reinterpret these, and other clients do not.
    if text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\') {
        return None;
    }
    let (scheme, rest) = split_scheme(text);
    let authority = rest.split(['/', '?', '#']).next()?;
    if authority.is_empty() || authority.contains(['@', '%']) {
        return None;
    }
    let url = Url::parse(&format!("{}://{rest}", scheme.unwrap_or("https"))).ok()?;
    let host = match url.host()? {
        Host::Domain(name) => domain(name)?,
        // Parsers disagree on `010.1` and `0x7f.1`.
        Host::Ipv4(ip) => {
            Some(ip.to_string()).filter(|ip| authority.split(':').next() == Some(ip))?
        }
        Host::Ipv6(ip) => format!("[{ip}]"),
    };
    // The parser has resolved `%2e%2e`, which a client that sends the path as written would not.
    let written = rest.split(['?', '#']).next()?.split('/');
    if written.filter(|segment| *segment != "..").any(hides_parent) {
        return None;
    }
    let mut normal = scheme.map_or(String::new(), |_| format!("{}:", url.scheme()));
    normal.extend(["//", &host]);
    if let Some(port) = url.port() {
        normal += &format!(":{port}");
    }
    if url.path().is_empty() {
        normal.push('/');
    }
    push_escaped(&mut normal, &url[Position::BeforePath..]);
    Some(normal)
}

fn split_scheme(text: &str) -> (Option<&str>, &str) {
    let in_scheme = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-');
    match text.split_once("://") {
        Some((scheme, rest)) if scheme.chars().all(in_scheme) => (Some(scheme), rest),
        _ => (None, text.strip_prefix("//").unwrap_or(text)),
    }
}

/// A domain name in lower-case ASCII, without its final dot.
pub fn domain(name: &str) -> Option<String> {
    let Ok(Host::Domain(mut ascii)) = Host::parse(name) else {
        return None;
    };
    if ascii.ends_with('.') {
        ascii.pop();
    }
    let is_label = |label: &str| {
        !label.is_empty()
            && label
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    (!name.contains('%') && ascii.split('.').all(is_label)).then_some(ascii)
}

/// Whether a server that decodes a segment, or drops `;parameters`, would find a `..` in it.
fn hides_parent(path: &str) -> bool {
    (path.contains(['%', ';']) || !path.is_ascii())
        && fold(&percent_decode(&percent_decode(path)))
            .split(['/', '\\'])
            .any(|segment| segment.split(';').next() == Some(".."))
}

/// Appends `text` with one spelling for each escape: `%61` is `a`, and `%2f` is `%2F`.
fn push_escaped(normal: &mut String, text: &str) {
    let mut pieces = text.split('%');
    normal.extend(pieces.next());
    for piece in pieces {
        let escape = piece
            .split_at_checked(2)
            .filter(|(hex, _)| !hex.starts_with('+'));
        let escape = escape.and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)));
        let (byte, rest) = escape.unwrap_or((b'%', piece));
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            normal.push(byte.into());
        } else {
            *normal += &format!("%{byte:02X}");
        }
        *normal += rest;
    }
}

/// The other key that admits `key`: an entry with no scheme admits `http` and `https`, and a value
/// with no scheme is taken for `https`.
pub fn other_spelling(key: &str) -> Option<String> {
    match key.split_once("//")? {
        ("", rest) => Some(format!("https://{rest}")),
        ("http:" | "https:", rest) => Some(format!("//{rest}")),
        _ => None,
    }
}

/// The form in which `except` compares: no scheme, port or fragment, and the path as the most
/// lenient server would read it.
pub fn blur(key: &str, with_query: bool) -> String {
    let rest = key.split_once("//").map_or(key, |(_, rest)| rest);
    let rest = rest.split('#').next().unwrap_or(rest);
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let port = authority
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'));
    let mut blurred = format!("//{}", port.map_or(authority, |(host, _)| host));
    for segment in fold(&percent_decode(&percent_decode(path))).split(['/', '\\']) {
        match segment.split(';').next() {
            None | Some("" | ".") => {}
            Some(name) => blurred.extend(["/", name]),
        }
    }
    if with_query {
        blurred.extend(["?", &fold(&percent_decode(query))]);
    }
    blurred
}
