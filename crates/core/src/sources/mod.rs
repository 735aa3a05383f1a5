//! From what AWS says to notices. [`decode`](crate::decode) reads messages, and the others read what polls find.

pub(crate) mod decode;
mod imds;
mod maintenance;
mod spot;
mod sweep;

pub use self::{
    imds::{MetadataError, MetadataItem},
    maintenance::{ScheduledEvent, maintenance_notices},
    spot::{SpotRequest, spot_notices},
    sweep::{GroupMember, Sweep},
};
