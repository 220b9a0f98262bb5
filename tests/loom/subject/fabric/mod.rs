//! The permits that copies check, in words that are private memory.

#[path = "../../../../src/fabric/transport/access_permits.rs"]
pub mod access_permits;

pub mod bells {
    pub struct Bells;

    impl Bells {
        pub fn open(_: &crate::sys::OsHandle) -> crate::error::Result<Self> {
            Ok(Self)
        }
    }
}

pub mod live_slices {
    pub struct LiveSlices;

    impl LiveSlices {
        pub fn open(_: &crate::sys::OsHandle) -> crate::error::Result<Self> {
            Ok(Self)
        }
    }
}

pub mod base {
    pub const MAX_RANKS: u32 = 2;
    pub const MAX_SLICES: usize = 0;

    #[derive(Clone, Copy)]
    pub struct RankIncarnation {
        pub rank: u32,
        pub incarnation: u64,
        pub started: u64,
    }
}

mod segment {
    pub enum Backing {
        Host,
    }

    pub struct Shareable {
        pub handle: crate::sys::OsHandle,
        pub backing: Backing,
        pub size: u64,
    }
}
