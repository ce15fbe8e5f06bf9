//! An answer that is worked out once, by whoever wants it first. The others wait for that.

use std::sync::OnceLock;

use crate::Error;

/// A failure is kept too, until the cluster is read again.
pub struct Lazy<T>(OnceLock<Result<T, String>>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Lazy<T> {
    pub fn known(&self) -> Option<&T> {
        self.0.get()?.as_ref().ok()
    }

    pub fn get(&self, make: impl FnOnce() -> Result<T, Error>) -> Result<&T, Error> {
        let outcome = self.0.get_or_init(|| make().map_err(|error| error.to_string()));
        outcome.as_ref().map_err(|message| Error::Source(message.clone().into()))
    }
}
