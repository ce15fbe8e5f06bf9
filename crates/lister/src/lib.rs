//! Reading a cluster once, for the commands that change nothing.

mod forbidden;

use std::sync::Arc;

use saihai_client::{Client, Error, Query, Resource};
use saihai_manifests::Loader;
use saihai_objects::{Kind, MinorVersion};

use self::forbidden::Refusal;

/// Pods that have run to their end hold nothing.
const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

pub fn resource(api_version: &'static str, plural: &'static str) -> Resource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    Resource::new(group, version, plural)
}

pub fn query(kind: Kind) -> Query {
    query_in(kind, kind.api_version())
}

pub fn query_in(kind: Kind, api_version: &'static str) -> Query {
    let all = Query::all(resource(api_version, kind.plural()));
    if kind == Kind::Pod { all.fields(UNFINISHED) } else { all }
}

/// Why a cluster can't be read for a question.
#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(transparent)]
    Request(#[from] Error),
    #[error(
        "listing pods is forbidden, both across the cluster and in the namespace {namespace}; -n names another namespace"
    )]
    NoPods { namespace: String },
}

/// Lists every kind that the commands read. Those that are forbidden become warnings that say what they affect.
pub async fn read_cluster(client: &Client, loader: &mut Loader) -> Result<(), Error> {
    let refusals = list_all(client, loader, None).await?;
    forbidden::warnings(&refusals, "").into_iter().for_each(|warning| loader.warn(warning));
    Ok(())
}

/// [`read_cluster`] for a user who may have rights in `namespace` alone: what is forbidden is tried again there.
pub async fn read_cluster_or_namespace(client: &Client, loader: &mut Loader, namespace: &str) -> Result<(), ListError> {
    let refusals = list_all(client, loader, Some(namespace)).await?;
    if refusals.iter().any(|refusal| refusal.info.kind == Some(Kind::Pod) && !refusal.is_partly_read) {
        return Err(ListError::NoPods { namespace: namespace.into() });
    }
    forbidden::warnings(&refusals, namespace).into_iter().for_each(|warning| loader.warn(warning));
    Ok(())
}

async fn list_all(client: &Client, loader: &mut Loader, own_namespace: Option<&str>) -> Result<Vec<Refusal>, Error> {
    let source: Arc<str> = client.server().into();
    let mut refusals = Vec::new();
    // Without the server's version, the kubelets' stand in for it.
    let version = client.version().await.ok().and_then(|version| MinorVersion::parse(&version.effective()));
    loader.note_listed(version);
    for info in loader.kinds().to_vec() {
        let usual = info.kind.map_or_else(|| Query::all(resource(info.api_version, info.plural)), query);
        let others = info.also_read_from().iter().map(|api_version| Query::all(resource(api_version, info.plural)));
        for query in std::iter::once(usual).chain(others) {
            let mut add = |json: &[u8]| loader.add_listed(&info, json, &source);
            if list_if_allowed(client, &query, &mut add).await? {
                continue;
            }
            // Authorization comes before routing, so a kind that the server lacks can be forbidden too.
            if !client.serves(&query.resource).await.unwrap_or(true) {
                continue;
            }
            let resource = query.resource.to_string();
            let is_partly_read = match own_namespace.filter(|_| info.is_namespaced) {
                Some(namespace) => list_if_allowed(client, &query.namespace(namespace), &mut add).await?,
                None => false,
            };
            refusals.push(Refusal { info, resource, is_partly_read });
        }
    }
    Ok(refusals)
}

/// Returns whether it was allowed. A kind that the server lacks has no objects.
async fn list_if_allowed(client: &Client, query: &Query, add: impl FnMut(&[u8])) -> Result<bool, Error> {
    match client.list(query, add).await {
        Err(error) if error.is_forbidden() => Ok(false),
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(true),
    }
}
