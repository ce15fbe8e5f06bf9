//! What the server offers, and what it lets us do.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::request::group_path;
use crate::{Client, Error, Request, Resource};

const ACCESS_REVIEWS: Resource = Resource::new("authorization.k8s.io", "v1", "selfsubjectaccessreviews");

/// One entry of a group version's discovery document.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ApiResource {
    /// The plural, followed by `/` and a name for a subresource.
    pub name: String,
    pub kind: String,
    pub namespaced: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServerVersion {
    pub major: String,
    /// May end in `+` on managed clusters.
    pub minor: String,
    pub git_version: String,
    pub emulation_major: String,
    pub emulation_minor: String,
}

impl ServerVersion {
    /// The version that the server behaves as. During an upgrade in two steps it is older than the binary's.
    pub fn effective(&self) -> String {
        if self.emulation_minor.is_empty() {
            return self.git_version.clone();
        }
        format!("{}.{}", self.emulation_major, self.emulation_minor)
    }
}

/// An action to ask [`Client::can`] about.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    pub verb: &'a str,
    pub resource: &'a Resource,
    pub subresource: Option<&'a str>,
    /// `None` asks about all namespaces.
    pub namespace: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl<'a> Access<'a> {
    /// `verb` on every object of the kind, across the cluster.
    pub fn new(verb: &'a str, resource: &'a Resource) -> Self {
        Self { verb, resource, subresource: None, namespace: None, name: None }
    }
}

impl Client {
    pub async fn version(&self) -> Result<ServerVersion, Error> {
        self.json(Request::get("/version")).await
    }

    /// The resources of a group version: none if the server does not serve it.
    pub async fn resources(&self, group: &str, version: &str) -> Result<Vec<ApiResource>, Error> {
        #[derive(Deserialize)]
        struct Document {
            resources: Option<Vec<ApiResource>>,
        }
        match self.json::<Document>(Request::get(group_path(group, version))).await {
            Ok(document) => Ok(document.resources.unwrap_or_default()),
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    pub async fn serves(&self, resource: &Resource) -> Result<bool, Error> {
        let served = self.resources(&resource.group, &resource.version).await?;
        Ok(served.iter().any(|served| served.name == resource.plural))
    }

    /// Asks the server whether we may do something. The question stores nothing, so no fence stops it.
    pub async fn can(&self, access: Access<'_>) -> Result<bool, Error> {
        let review = json!({"spec": {"resourceAttributes": {
            "verb": access.verb,
            "group": access.resource.group,
            "resource": access.resource.plural,
            "subresource": access.subresource,
            "namespace": access.namespace,
            "name": access.name,
        }}});
        let request = Request::post(ACCESS_REVIEWS.path(None), review.to_string());
        let review: Value = self.fenced(crate::Fence::open()).json(request).await?;
        Ok(review["status"]["allowed"] == true)
    }
}
