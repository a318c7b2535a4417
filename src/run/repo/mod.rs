//! Where the work is kept: the user's repository, which is the truth, and a bare one in which it is put together.

mod git;
mod history;
mod landing;
mod mainline;
mod origin;

pub use git::Git;
pub use history::{History, Rebased};
pub use landing::read_journal;
pub use mainline::{Good, KEPT_APART, Mainline};
pub use origin::Origin;
