//! Keeping other people's text short.

/// At most the first `limit` bytes of `text`, followed by an ellipsis if anything was cut.
pub fn excerpt(text: &str, limit: usize) -> String {
    match text.split_at(text.floor_char_boundary(limit)) {
        (all, "") => all.to_owned(),
        (head, _) => format!("{head}…"),
    }
}

/// Joins the first few items, and counts the others.
pub fn first_few(items: &[impl AsRef<str>], separator: &str) -> String {
    const SHOWN: usize = 3;
    let shown = items.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(separator);
    // A comma would stand alone before "and"; a semicolon must, as the items may have commas of their own.
    let last = separator.trim_start_matches(',');
    if items.len() > SHOWN { format!("{shown}{last}and {} more", items.len() - SHOWN) } else { shown }
}

/// The first few of some sentences.
pub(crate) fn summary(sentences: &[String]) -> String {
    first_few(sentences, "; ")
}
