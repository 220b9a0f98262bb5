//! What a holder tells a newcomer about a table. data/formats/table/README.md has the layout.

use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::table::digest::Digest;
use crate::table::identity::{TableIdentity, TableName};

#[derive(Clone, Copy)]
pub struct Greeting {
    pub size: u64,
    pub digest: Digest,
}

impl Greeting {
    pub const SIZE: usize = 24;

    pub fn encode(&self) -> Result<[u8; Self::SIZE]> {
        let mut writer = Writer::fixed();
        writer.put(self.size).put(self.digest.low).put(self.digest.high);
        writer.finish()
    }

    pub fn decode(packet: &[u8]) -> Result<Self> {
        let length = packet.len();
        ensure!(length == Self::SIZE, Corrupt, "the table's holder sent {length} bytes");
        let mut reader = Reader::new(packet);
        Ok(Self { size: reader.get()?, digest: Digest { low: reader.get()?, high: reader.get()? } })
    }

    /// Refuses any table but the one that was asked for.
    pub fn check(&self, wanted: &TableIdentity) -> Result<()> {
        let Self { size, digest } = *self;
        let has_name = !matches!(wanted.name, TableName::Digest(name) if name != digest);
        ensure!(
            size == wanted.size && has_name,
            Mismatch,
            "the holder of the table of {} bytes with {} sent {size} bytes with digest {digest}",
            wanted.size,
            wanted.name
        );
        Ok(())
    }
}
