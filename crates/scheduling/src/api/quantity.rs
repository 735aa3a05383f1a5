//! Kubernetes quantities, such as `250m` and `1536Mi`.

/// A quantity in the scheduler's units, rounded up as it does: CPU in thousandths, and all else whole. None if it is
/// negative, malformed or beyond any machine.
pub fn parse_quantity(resource: &str, text: &str) -> Option<u64> {
    let (number, suffix) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let position = |suffixes: &[&str]| (0..).zip(suffixes).find(|(_, it)| **it == suffix).map(|(index, _)| index);
    let (twos, tens): (i32, i32) = match position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        Some(index) => (0, 3 * index - 9),
        None => match position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            Some(index) => (10 * index + 10, 0),
            None => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
        },
    };
    let tens = tens + if resource == "cpu" { 3 } else { 0 } - i32::try_from(fraction.len()).ok()?;
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let scale = 10_u128.checked_pow(tens.unsigned_abs())?;
    if tens < 0 { digits.div_ceil(scale) } else { digits.checked_mul(scale)? }.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::parse_quantity;

    #[test]
    fn every_notation_is_read_and_rounded_up() {
        for (text, millis) in [("2", 2000), ("250m", 250), ("1.5", 1500), ("100u", 1), ("0", 0), ("1e-1", 100)] {
            assert_eq!(parse_quantity("cpu", text), Some(millis), "{text}");
        }
        for (text, bytes) in
            [("1.5Gi", 3 << 29), ("1G", 1_000_000_000), ("12e3", 12_000), ("1500m", 2), ("1Ei", 1 << 60)]
        {
            assert_eq!(parse_quantity("memory", text), Some(bytes), "{text}");
        }
    }

    #[test]
    fn nonsense_is_no_parse_quantity() {
        for text in ["", "-1", "Gi", "1Qi", "1e99", "100Ei", "1.2.3"] {
            assert_eq!(parse_quantity("memory", text), None, "{text}");
        }
    }
}
