//! Go's built-in functions and part of Sprig 3.2.3, by topic.
//!
//! They keep Sprig's argument order and its quirks, such as which bad inputs are errors and which give an empty result.
//!
//! They are more lenient in places: a missing label is an empty string, and `slice` takes strings and stops at a list's
//! end. `sortAlpha` leaves its argument unsorted, and `merge` copies nested dicts.

mod args;
mod builtins;
mod dates;
mod dicts;
mod encoding;
mod lists;
mod numbers;
mod printf;
mod regexes;
mod strings;
mod words;

use self::args::Function;

pub fn find(name: &str) -> Option<Function> {
    let topics = [
        builtins::find,
        strings::find,
        words::find,
        encoding::find,
        dates::find,
        lists::find,
        dicts::find,
        regexes::find,
        numbers::find,
    ];
    topics.iter().find_map(|find| find(name))
}
