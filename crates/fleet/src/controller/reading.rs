//! Reads one member once, on a thread of its own.
//!
//! Decoding and indexing a large cluster takes seconds, and a provider's command may hang. Neither holds up the
//! controller's thread, another member, or the end of the process.

use std::time::Duration;

use saihai_client::{Client, Cluster};
use saihai_engine::Features;
use saihai_manifests::{Dump, Loader, Options, Problems, Warning};
use saihai_objects::Kind;
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::capacity::{MemberSnapshot, SnapshotError};

const READ_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a member's objects could not be read.
#[derive(Debug, thiserror::Error)]
pub(super) enum MemberError {
    #[error(transparent)]
    Connect(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    List(#[from] saihai_client::Error),
    #[error(transparent)]
    Invalid(#[from] Problems),
    #[error(transparent)]
    Hidden(Warning),
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    #[error("it did not answer in time")]
    Timeout,
    #[error("cannot start a thread for it: {0}")]
    Thread(std::io::Error),
}

/// How far a read has come. Each is sent at most once.
pub(super) enum Progress {
    /// The member has replied to a first request, so the rest is worth waiting for.
    Answered,
    Finished(Result<MemberSnapshot, MemberError>),
}

/// The channel closes when nothing of the read is left, which includes the provider's command.
pub(super) fn start(kubeconfig: Value, features: Features) -> UnboundedReceiver<Progress> {
    let (progress, receiver) = unbounded_channel();
    let for_thread = progress.clone();
    let thread =
        std::thread::Builder::new().name("member".into()).spawn(move || run(kubeconfig, features, &for_thread));
    if let Err(error) = thread {
        _ = progress.send(Progress::Finished(Err(MemberError::Thread(error))));
    }
    receiver
}

fn run(kubeconfig: Value, features: Features, progress: &UnboundedSender<Progress>) {
    let finish = |outcome| _ = progress.send(Progress::Finished(outcome));
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return finish(Err(MemberError::Thread(error))),
    };
    let dump = runtime.block_on(async {
        let listed = tokio::time::timeout(READ_TIMEOUT, list_objects(kubeconfig, progress)).await;
        listed.unwrap_or(Err(MemberError::Timeout))
    });
    finish(dump.and_then(|dump| Ok(MemberSnapshot::of(dump, features)?)));
    // This waits for a provider's command that still runs, so that one which hangs is not started again and again.
    drop(runtime);
}

async fn list_objects(kubeconfig: Value, progress: &UnboundedSender<Progress>) -> Result<Dump, MemberError> {
    let cluster = Cluster::from_kubeconfig(kubeconfig).map_err(|error| MemberError::Connect(error.into()))?;
    let client = Client::new(&cluster).await.map_err(|error| MemberError::Connect(error.into()))?;
    client.current_version(&saihai_lister::query(Kind::Node)).await?;
    _ = progress.send(Progress::Answered);

    let mut loader = Loader::new(Options::default());
    saihai_lister::read_cluster(&client, &mut loader).await?;
    let mut dump = loader.finish()?;
    // Without its nodes or pods, a member would look full, or empty.
    let hides_room =
        |warning: &&Warning| matches!(warning, Warning::Forbidden { kind: Some(Kind::Node | Kind::Pod), .. });
    if let Some(warning) = dump.warnings.iter().find(hides_room) {
        return Err(MemberError::Hidden(warning.clone()));
    }
    dump.workloads.clear();
    Ok(dump)
}
