//! Keeping other people's text short.

/// At most the first `limit` bytes of `text`, followed by an ellipsis if anything was cut.
pub fn excerpt(text: &str, limit: usize) -> String {
    match text.split_at(text.floor_char_boundary(limit)) {
        (all, "") => all.to_owned(),
        (head, _) => format!("{head}…"),
    }
}

/// Joins the first few items and counts the others.
pub(crate) fn summary(items: &[String]) -> String {
    const SHOWN: usize = 3;
    match items.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{}; and {} more", shown.join("; "), rest.len()),
        _ => items.join("; "),
    }
}
