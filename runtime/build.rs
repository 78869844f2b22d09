//! If cargo fetched this source from git, records from where, so that `opweave new` can depend on the same.

use std::fs::read_to_string;
use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let manifest = std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default();
    if let Some((url, revision)) = Path::new(&manifest).parent().and_then(origin) {
        println!("cargo::rustc-env=OPWEAVE_GIT_URL={url}");
        println!("cargo::rustc-env=OPWEAVE_GIT_REVISION={revision}");
    }
}

/// Cargo tells a build nothing of its source. It checks out into `git/checkouts/NAME/REVISION`, from a clone in
/// `git/db/NAME` whose last fetch names the URL.
fn origin(checkout: &Path) -> Option<(String, String)> {
    let (revision, repository) = (checkout.file_name()?.to_str()?, checkout.parent()?);
    let checkouts = repository.parent().filter(|folder| folder.ends_with("checkouts"))?;
    let clone = checkouts.with_file_name("db").join(repository.file_name()?);
    let fetched = read_to_string(clone.join("FETCH_HEAD")).ok()?;
    // A line ends in the URL, perhaps after `branch 'main' of `. Neither a URL nor a branch has a space.
    let url = fetched.lines().next()?.rsplit(['\t', ' ']).next().filter(|url| url.contains("://"))?;
    let head = read_to_string(checkout.join(".git/refs/heads/master")).unwrap_or_default();
    let whole = Some(head.trim()).filter(|whole| whole.starts_with(revision));
    Some((url.to_owned(), whole.unwrap_or(revision).to_owned()))
}
