//! A disk that tests can fill.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

/// A small file system in memory, which is unmounted when this value is dropped.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    pub async fn mount(megabytes: u32) -> Self {
        let dir = servers_dir().join(format!("disk-{}", unique_name()));
        fs::create_dir(&dir).unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={megabytes}m"), "tmpfs"]);
        run(mount.arg(&dir)).await.ok();
        Self(dir)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Takes all free space, until the returned file is dropped.
    pub fn fill(&self) -> fs::File {
        let mut ballast = tempfile::tempfile_in(&self.0).unwrap();
        let error = std::io::copy(&mut std::io::repeat(0), &mut ballast).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
        ballast
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}

/// The directory that `scripts/with-servers` clears away, with any server or disk that is left.
pub fn servers_dir() -> PathBuf {
    server("TEST_SERVERS_DIR").into()
}
