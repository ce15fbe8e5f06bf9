//! Why a request of the page has no answer.

use crate::tuning::TuningError;

/// An error of another crate, which the console only shows.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no question {0:?}")]
    UnknownRoute(String),
    #[error("cannot read the question: {0}")]
    MalformedRequest(serde_json::Error),
    #[error("the input has no {0}; it may have gone since the link was made")]
    NotFound(String),
    #[error("the pod {0} is next to be deleted by its controller, so every answer leaves it out")]
    Leaving(saihai_objects::Key),
    #[error("listing {0} is now forbidden")]
    NewlyForbidden(String),
    #[error(transparent)]
    Syntax(#[from] saihai_analysis::SyntaxError),
    /// The cluster could not be read.
    #[error(transparent)]
    Source(BoxError),
    #[error(transparent)]
    Analysis(#[from] saihai_analysis::Error),
    #[error(transparent)]
    Tuning(#[from] TuningError),
    /// The tuned configuration could not be written as YAML.
    #[error(transparent)]
    Yaml(BoxError),
}
