//! The ways in which the service can fail.

/// What a request gets in place of its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// This status, with a page of HTML. The service throttles with 503.
    Status(u16),
    /// No reply, for as long as the client waits.
    Hang,
    /// The connection ends with no reply.
    Reset,
    /// 200, and bytes that are not even text.
    Garbage,
    /// 200, and a quarter of a GiB of no declared length.
    Huge,
    /// 200, and a body that never comes.
    Stall,
}
