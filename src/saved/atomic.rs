//! Writing a file so that no reader, and no crash, sees half of it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// The folder that holds `path`.
pub fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file that `path` finally names, which need not exist yet. Writing there leaves the links as they are.
fn behind_links(path: &Path) -> Result<PathBuf> {
    const MOST_LINKS: usize = 40;
    let mut target = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(next) = fs::read_link(&target) else { return Ok(target) };
        target = folder(&target).join(next);
    }
    fail!(Value, "it leads through more than {MOST_LINKS} symbolic links")
}

/// Has `fill` write a temporary file beside `path`, which then takes its place.
pub fn replace(path: &Path, fill: impl FnOnce(&mut NamedTempFile) -> Result<()>) -> Result<()> {
    let write = || -> Result<()> {
        let target = behind_links(path)?;
        let old = fs::metadata(&target).ok();
        require!(old.as_ref().is_none_or(|old| old.is_file()), Value, "it is not a regular file");
        let folder = folder(&target);
        fs::metadata(folder)?;
        let mode = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let mut file = tempfile::Builder::new().prefix(".tenzr-").permissions(mode).tempfile_in(folder)?;
        fill(&mut file)?;
        file.as_file().sync_all()?;
        file.persist(&target).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kernel");
        replace(&path, |file| Ok(file.write_all(b"old")?)).unwrap();
        let half = |file: &mut NamedTempFile| {
            file.write_all(b"ne")?;
            fail!(Value, "the disk is full")
        };
        assert!(replace(&path, half).is_err());
        assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (b"old".to_vec(), 1));
    }

    #[test]
    fn a_circle_of_links_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("link");
        std::os::unix::fs::symlink("link", &path).unwrap();
        assert!(format!("{:#}", replace(&path, |_| Ok(())).unwrap_err()).contains("symbolic links"));
    }
}
